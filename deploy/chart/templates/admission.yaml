{{- if .Values.admission.enabled }}
{{- $name := include "serin.name" . }}
{{- $secret := include "serin.admissionSecret" . }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $certificate := .Values.admission.certificate }}
{{- $caBundle := "" }}

{{- if eq $certificate.source "secret" }}
{{- $caBundle = b64enc $certificate.caBundle }}

{{- else if eq $certificate.source "generated" }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $secret).data }}
{{- if not $data }}
{{- $authority := genCA "serin" 3650 }}
{{- $leaf := genSignedCert "serin" nil (list $host) 3650 $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
{{- end }}
{{- $caBundle = get $data "ca.crt" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "serin.labels" . | nindent 4 }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}

{{- else }}
{{- if not $certificate.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "serin.labels" . | nindent 4 }}
spec:
  selfSigned: {}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "serin.labels" . | nindent 4 }}
spec:
  secretName: {{ $secret }}
  dnsNames: [{{ $host }}]
  issuerRef: {{- $certificate.issuerRef | default (dict "kind" "Issuer" "name" $name) | toYaml | nindent 4 }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "serin.qualifiedName" . }}
  labels: {{- include "serin.labels" . | nindent 4 }}
  {{- if eq $certificate.source "certManager" }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  - name: guard.serin.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    reinvocationPolicy: IfNeeded
    timeoutSeconds: {{ .Values.admission.timeoutSeconds }}
    clientConfig:
      service:
        name: {{ $name }}
        namespace: {{ .Release.Namespace | quote }}
        port: {{ .Values.admission.port }}
        path: /guard
      {{- with $caBundle }}
      caBundle: {{ . }}
      {{- end }}
    {{- with .Values.namespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
    rules:
      {{- if .Values.platforms.knative }}
      - {apiGroups: [serving.knative.dev], apiVersions: [v1], resources: [services], operations: [UPDATE]}
      {{- end }}
      {{- if .Values.platforms.elpio }}
      - {apiGroups: [elpio.io], apiVersions: [v1alpha1], resources: [elpioservices], operations: [UPDATE]}
      {{- end }}
{{- end }}
