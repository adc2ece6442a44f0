{{- /* A template, since Helm never upgrades what is in a chart's crds/ folder. */}}
{{- if .Values.crds.install }}
{{- $crd := include "serin.file" (list . "crds/canaryconfigs.yaml") | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "serin.labels" . | fromYaml) }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false") }}
{{ toYaml $crd }}
{{- end }}
