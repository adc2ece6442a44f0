{{- /* The built-in edit role takes in view, and admin takes in edit. Only serin writes status. */}}
{{- if and .Values.rbac.create .Values.rbac.aggregate }}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "get, list, watch, create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "serin.qualifiedName" $ }}.{{ $role }}
  labels: {{- include "serin.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [serin.dev]
    resources: [canaryconfigs]
    verbs: [{{ $verbs }}]
{{- end }}
{{- end }}
