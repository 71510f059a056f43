{{- define "nodemoat.role.approver" -}}
clusterRules:
- {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
{{- end }}
