# Runs a smoke test against the canary before it gets any traffic, and reports the outcome.
apiVersion: serin.dev/v1alpha1
kind: CanaryConfig
metadata:
  name: checkout
  namespace: shop # must exist; change it here and in the hooks' URLs
spec:
  targetRef:
    apiVersion: serving.knative.dev/v1
    kind: Service
    name: checkout
  tag: canary # gives the canary its own URL, as public as the Service's
  hooks:
    # By default a hook must be a Service in the config's own namespace.
    - name: smoke
      when: BeforeRollout
      url: http://smoke-tests.shop.svc/run
      timeout: 2m
    - name: changelog
      when: AfterRollout
      url: http://changelog.shop.svc/rollouts
