{{/*
A role is an entry under "roles" in the values, and a file in roles/ that
defines "nodemoat.role.NAME" as YAML with these keys, all optional:

  command:         the subcommand, for a role that is no controller and holds no Lease
  args:            more arguments
  env, ports, volumes, volumeMounts, hostNetwork:  as in a pod
  metricsPort:     8080 by default; probes use the next
  clusterRules:    RBAC rules for the whole cluster
  namespaceRules:  RBAC rules by namespace
  node:            what it may change on a Node, as CEL over the variables of node-policy.yaml
    variables:     more variables, by name
    labels:        true of each label key k that it may change
    annotations:   likewise
    taints:        true of each taint t
    create:        true if it may create Nodes, for which oldObject is null
    addresses:     true if it may change status.addresses

Names do not depend on the release, since a cluster has room for only one.
*/}}

{{/* The enabled roles' definitions, by name. */}}
{{- define "nodemoat.roles" -}}
{{- $roles := dict }}
{{- range $name, $values := .Values.roles }}
{{- if $values.enabled }}
{{- $role := include (print "nodemoat.role." $name) $ | fromYaml }}
{{- with $role.Error }}{{ fail (printf "role %s: %s" $name .) }}{{ end }}
{{- $_ := set $roles $name $role }}
{{- end }}
{{- end }}
{{- toJson $roles }}
{{- end }}

{{- define "nodemoat.labels" -}}
app.kubernetes.io/name: nodemoat
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
{{- end }}

{{/* Takes a role's name. */}}
{{- define "nodemoat.selector" -}}
app.kubernetes.io/name: nodemoat
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* What a role's user name starts with. */}}
{{- define "nodemoat.userPrefix" -}}
system:serviceaccount:{{ .Release.Namespace }}:nodemoat-
{{- end }}

{{/* CEL that is true of a role's request. */}}
{{- define "nodemoat.isRole" -}}
{{- $users := list }}
{{- range $name, $_ := include "nodemoat.roles" . | fromJson }}
{{- $users = append $users (print (include "nodemoat.userPrefix" $) $name) }}
{{- end -}}
request.userInfo.username in {{ toJson $users }}
{{- end }}

{{/* Takes the root context and a policy's name. */}}
{{- define "nodemoat.binding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ index . 1 }}
  labels: {{- include "nodemoat.labels" (first .) | nindent 4 }}
spec:
  policyName: {{ index . 1 }}
  validationActions: [Deny]
{{- end }}
