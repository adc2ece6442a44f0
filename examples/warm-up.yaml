# For a service that starts slowly: each step waits for the replicas that it needs, and stable
# keeps enough to take everything back.
apiVersion: serin.dev/v1alpha1
kind: CanaryConfig
metadata:
  name: search
spec:
  targetRef:
    apiVersion: serving.knative.dev/v1
    kind: Service
    name: search
  warmUp: true
  weightIncrement: 25
  interval: 3m
