apiVersion: v1
kind: Service
metadata:
  name: {{ include "serin.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "serin.labels" . | nindent 4 }}
spec:
  selector: {{- include "serin.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
    {{- if .Values.admission.enabled }}
    - {name: admission, port: {{ .Values.admission.port }}, targetPort: admission}
    {{- end }}
