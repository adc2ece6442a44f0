# Moves traffic between two backend Services of a Gateway API HTTPRoute, in every rule that has
# the stable one.
apiVersion: serin.dev/v1alpha1
kind: CanaryConfig
metadata:
  name: storefront
spec:
  targetRef:
    apiVersion: gateway.networking.k8s.io/v1
    kind: HTTPRoute
    name: storefront
  stableRevision: storefront-v1
  canaryRevision: storefront-v2 # change it to start the next rollout
  weightIncrement: 20
  metrics:
    preset: traefik # or istio, or linkerd
