{{- $dashboard := (.Values.monitoring).dashboard | default dict }}
{{- if $dashboard.enabled }}
{{- $labels := merge (dict) ($dashboard.labels | default dict) (dict "grafana_dashboard" "1") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "warm-operator.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warm-operator.labelsWith" (list . $labels) | nindent 4 }}
data:
  warm-operator.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
