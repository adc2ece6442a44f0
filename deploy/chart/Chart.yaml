apiVersion: v2
name: serin
description: Progressive canary rollouts for Kubernetes, judged on Prometheus request counts
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [canary, knative, gateway-api, fission, prometheus]
annotations:
  artifacthub.io/license: Apache-2.0
