{{- range $name, $role := include "nodemoat.roles" . | fromJson }}
{{- $account := print "nodemoat-" $name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "nodemoat.labels" $ | nindent 4 }}
{{- /* RBAC cannot hold a create to a name; lease-policy.yaml does. */}}
{{- $lease := list
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "create"))
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "get" "update") "resourceNames" (list $account)) }}
{{- $scopes := $role.namespaceRules | default dict }}
{{- if not $role.command }}
{{- $_ := set $scopes $.Release.Namespace (concat $lease (get $scopes $.Release.Namespace | default list)) }}
{{- end }}
{{- with $role.clusterRules }}{{ $_ := set $scopes "" . }}{{ end }}
{{- range $namespace, $rules := $scopes }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $account }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "nodemoat.labels" $ | nindent 4 }}
rules: {{- toYaml $rules | nindent 0 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $account }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "nodemoat.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $account }}}
subjects:
- {kind: ServiceAccount, namespace: {{ $.Release.Namespace | quote }}, name: {{ $account }}}
{{- end }}
{{- end }}
