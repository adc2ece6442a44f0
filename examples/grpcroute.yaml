# Moves traffic between two backend Services in one named rule of a Gateway API GRPCRoute.
apiVersion: serin.dev/v1alpha1
kind: CanaryConfig
metadata:
  name: payments
spec:
  targetRef:
    apiVersion: gateway.networking.k8s.io/v1
    kind: GRPCRoute
    name: payments
    rule: charge # without it, every rule that has the stable backend
  stableRevision: payments-v1
  canaryRevision: payments-v2 # change it to start the next rollout
  metrics:
    preset: istio
