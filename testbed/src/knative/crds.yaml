# Only spec.traffic has a schema: pruning and ownership of that list are what serin depends on.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: services.serving.knative.dev
spec:
  group: serving.knative.dev
  scope: Namespaced
  names: {kind: Service, plural: services, shortNames: [ksvc]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Latest, type: string, jsonPath: .status.latestCreatedRevisionName}
        - {name: Ready, type: string, jsonPath: ".status.conditions[?(@.type=='Ready')].status"}
        - {name: Reason, type: string, jsonPath: ".status.conditions[?(@.type=='Ready')].reason"}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                template: {type: object, x-kubernetes-preserve-unknown-fields: true}
                traffic:
                  type: array
                  items:
                    type: object
                    properties:
                      configurationName: {type: string}
                      latestRevision: {type: boolean}
                      percent: {type: integer}
                      revisionName: {type: string}
                      tag: {type: string}
                      url: {type: string}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: revisions.serving.knative.dev
spec:
  group: serving.knative.dev
  scope: Namespaced
  names: {kind: Revision, plural: revisions, shortNames: [rev]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: ".status.conditions[?(@.type=='Ready')].status"}
        - {name: Reason, type: string, jsonPath: ".status.conditions[?(@.type=='Ready')].reason"}
        - {name: Replicas, type: integer, jsonPath: .status.actualReplicas}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
