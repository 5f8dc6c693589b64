{{- $monitor := (.Values.monitoring).serviceMonitor | default dict }}
{{- if $monitor.enabled }}
{{- /* A namespace holds one release, and a release's name need not be a valid Service name. */}}
apiVersion: v1
kind: Service
metadata:
  name: warm-operator-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warm-operator.labels" . | nindent 4 }}
spec:
  selector: {{- include "warm-operator.selectorLabels" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "warm-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warm-operator.labelsWith" (list . $monitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "warm-operator.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: metrics
      # A series about a resource keeps that resource's namespace.
      honorLabels: true
      {{- with $monitor.interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}
