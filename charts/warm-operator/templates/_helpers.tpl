{{/*
After helm upgrade --reuse-values, .Values lacks every key that the older chart lacked.
So templates read nested keys as (.Values.a).b, and treat a missing key as its default.
*/}}

{{/* Under an alias, .Chart.Name is the alias. */}}
{{- define "warm-operator.name" -}}
{{- if contains .Chart.Name .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-{{ .Chart.Name }}{{ end }}
{{- if ne .Chart.Name "warm-operator" }}-warm-operator{{ end }}
{{- end }}

{{/* The engines' NetworkPolicies admit the operator by this name. */}}
{{- define "warm-operator.selectorLabels" -}}
app.kubernetes.io/name: warm-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "warm-operator.labels" -}}
{{ include "warm-operator.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a list: the root context, and more labels, which cannot replace the chart's. */}}
{{- define "warm-operator.labelsWith" -}}
{{ merge (include "warm-operator.labels" (first .) | fromYaml) (last . | default dict) | toYaml }}
{{- end }}

{{/* Takes a list: the image's values, and the chart. */}}
{{- define "warm-operator.image" -}}
{{- $image := first . }}
{{- if kindIs "float64" $image.tag }}{{ fail "put the image's tag in quotes, or YAML reads it as a number" }}{{ end }}
{{- $image.repository }}:{{ $image.tag | default (last .).AppVersion }}
{{- end }}
