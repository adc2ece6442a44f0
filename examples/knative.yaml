# Rolls out each new revision of a Knative Service in steps of 10 %, a minute or more each,
# and takes the traffic back if more than 1 % of its requests get a 5xx.
apiVersion: serin.dev/v1alpha1
kind: CanaryConfig
metadata:
  name: checkout
spec:
  targetRef:
    apiVersion: serving.knative.dev/v1
    kind: Service
    name: checkout
