{{- define "warm-operator.name" -}}
{{- if contains .Chart.Name .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-{{ .Chart.Name }}{{ end }}
{{- end }}

{{- define "warm-operator.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "warm-operator.labels" -}}
{{ include "warm-operator.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a list: the image's values, and the chart. */}}
{{- define "warm-operator.image" -}}
{{- $image := first . }}
{{- if kindIs "float64" $image.tag }}{{ fail "put the image's tag in quotes, or YAML reads it as a number" }}{{ end }}
{{- $image.repository }}:{{ $image.tag | default (last .).AppVersion }}
{{- end }}
