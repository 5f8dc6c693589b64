{{- /* As templates the CRDs are upgraded with the chart. Their resource policy keeps them on uninstall. */}}
{{- if ne (toString (.Values.crds).install) "false" }}
{{- range $path, $_ := .Files.Glob "generated/crewmemory.dev_*.yaml" }}
{{ $.Files.Get $path }}
{{- end }}
{{- end }}
