{{- define "nodemoat.role.quarantine" -}}
clusterRules:
- {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
{{- end }}
