# For a service with a few requests a minute: few, large, long steps.
apiVersion: serin.dev/v1alpha1
kind: CanaryConfig
metadata:
  name: invoices
spec:
  targetRef:
    apiVersion: serving.knative.dev/v1
    kind: Service
    name: invoices
  steps:
    - weight: 50
  interval: 10m
  failureThreshold: 5
  minRequests: 10
  maxIterations: 6
  # After an hour, a step that is within the limit but short of requests passes. The rollout then
  # ends as PromotedUnjudged. An outage of Prometheus never passes a step.
  onInconclusive: Advance
