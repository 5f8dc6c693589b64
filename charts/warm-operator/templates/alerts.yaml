{{- $alerts := (.Values.monitoring).alerts | default dict }}
{{- if $alerts.enabled }}
{{- $watched := .Values.watchNamespaces | default (list ".+") | join "|" }}
{{- $rules := .Files.Get "files/alerts.yaml" | replace "warm-system" .Release.Namespace | replace "namespace=~\".+\"" (printf "namespace=~%q" $watched) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "warm-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warm-operator.labelsWith" (list . $alerts.labels) | nindent 4 }}
spec: {{- fromYaml $rules | toYaml | nindent 2 }}
{{- end }}
