{{/* What the quarantine role needs to taint devices and to record a node's exposure. It reads no Secret. */}}
{{- define "nodemoat.quarantine.moreRules" -}}
- {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list, watch, create, update, delete]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
- {apiGroups: [""], resources: [pods], verbs: [get, list]}
- {apiGroups: [""], resources: [persistentvolumes, serviceaccounts], verbs: [list]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings, clusterroles, clusterrolebindings], verbs: [list]}
- {apiGroups: [nodemoat.internal], resources: [nodeidentities], verbs: [get]}
- {apiGroups: [nodemoat.internal], resources: [nodeconfigs], verbs: [list]}
{{- end }}
