# Steps of your own, with a person's approval before the last.
apiVersion: serin.dev/v1alpha1
kind: CanaryConfig
metadata:
  name: checkout
spec:
  targetRef:
    apiVersion: serving.knative.dev/v1
    kind: Service
    name: checkout
  interval: 5m
  steps:
    - weight: 1
    - weight: 25
      interval: 30m
    - weight: 50
      approval: true # once passed, waits for `serin approve checkout`, and is still judged
    # A last step of 100 is implied.
