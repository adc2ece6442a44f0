# Rolls out each new revision of an ElpioService on Elpio's Knative engine. Target the
# ElpioService, not the Knative Service that it owns.
apiVersion: serin.dev/v1alpha1
kind: CanaryConfig
metadata:
  name: catalog
spec:
  targetRef:
    apiVersion: elpio.io/v1alpha1
    kind: ElpioService
    name: catalog
  weightIncrement: 25
