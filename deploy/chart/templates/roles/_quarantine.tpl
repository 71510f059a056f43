{{- define "nodemoat.role.quarantine" -}}
clusterRules:
- {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [pods], verbs: [list, delete]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [nodemoat.internal], resources: [quarantines], verbs: [get, list, watch]}
- {apiGroups: [nodemoat.internal], resources: [quarantines/status], verbs: [patch]}
{{ include "nodemoat.quarantine.moreRules" . }}
namespaceRules:
  {{- $probe := `{apiGroups: [""], resources: [pods/binding], resourceNames: [nodemoat-quarantine-probe], verbs: [create]}` }}
  default:
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  {{- if ne .Release.Namespace "default" }}
  {{ quote .Release.Namespace }}:
  {{- end }}
  # The dry run that confirms isolation binds a pod that does not exist.
  - {{ $probe }}
# It may move a trusted label into its record and back, and never make one up.
node:
  variables:
    {{- range $side := list "old" "new" }}
    {{ $side }}Taken: {{ include "nodemoat.recordedKeys" (list $side "nodemoat.internal/quarantined") }}
    {{- end }}
  labels: >-
    k in variables.oldLabels ?
    !(k in variables.newLabels) && k + '=' + variables.oldLabels[k] in variables.newTaken &&
    (k in dyn(variables.oldInventoryLabels) || k.matches('(^|[.])node-(restriction|role)[.]kubernetes[.]io/|^kubernetes[.]io/role$')) :
    k + '=' + variables.newLabels[k] in variables.oldTaken
  annotations: >-
    k == 'nodemoat.internal/quarantined' && variables.newTaken.all(r, r in ['', 'v1'] || r in variables.oldTaken ||
    r.split('=')[0] in variables.oldLabels && r == r.split('=')[0] + '=' + variables.oldLabels[r.split('=')[0]])
  taints: t.key == 'nodemoat.internal/quarantined' && t.effect == 'NoSchedule'
{{- end }}
