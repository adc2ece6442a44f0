//! Progressive canary rollouts for Kubernetes.
