# Moves traffic between two functions of a Fission HTTPTrigger of type function-weights.
apiVersion: serin.dev/v1alpha1
kind: CanaryConfig
metadata:
  name: resize
spec:
  targetRef:
    apiVersion: fission.io/v1
    kind: HTTPTrigger
    name: resize
  stableRevision: resize-v1
  canaryRevision: resize-v2 # change it to start the next rollout
  weightIncrement: 20
  interval: 2m
  failureThreshold: 10
  failureCodes: ["4xx", "5xx"] # as Fission counts errors
  metrics:
    preset: fission
