# The values from which serin.yaml is rendered:
#   helm template serin deploy/chart -n serin -f deploy/plain-values.yaml > deploy/serin.yaml
image:
  repository: registry.invalid/serin # a placeholder that cannot resolve
prometheus:
  urlSecret: {name: serin-prometheus}
crds:
  install: false # it is in crds/
