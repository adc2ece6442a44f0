# Holds the canary to more than its rate of 5xx.
apiVersion: serin.dev/v1alpha1
kind: CanaryConfig
metadata:
  name: checkout
spec:
  targetRef:
    apiVersion: serving.knative.dev/v1
    kind: Service
    name: checkout
  failureThreshold: 0.5 # percent of requests
  failureCodes: ["5xx", "429"]
  checks:
    - name: p99
      latency:
        percentile: 99
        max: 500ms
    - name: backlog
      query: sum(queue_depth{namespace="{{ namespace }}", revision="{{ canary }}"})
      max: 100
    - name: cache hits
      query: avg(cache_hit_ratio{revision="{{ canary }}"})
      min: 0.8
      advisory: true # shown in status, but decides nothing
