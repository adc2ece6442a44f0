{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "serin.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "serin.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "serin.selector" . | nindent 6 }}
{{- end }}
