{{- if include "nodemoat.roles" . | fromJson }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemoat-controller-identities
  labels: {{- include "nodemoat.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConditions:
  - name: is-a-role
    expression: {{ include "nodemoat.isRole" . | quote }}
  matchConstraints:
    resourceRules:
    - {apiGroups: [nodemoat.internal], apiVersions: ["*"], resources: [nodeidentities/status], operations: [UPDATE]}
  variables:
  - name: role
    expression: request.userInfo.username.substring({{ include "nodemoat.userPrefix" . | len }})
  - name: own
    expression: "{'inventory': 'conditions', 'approver': 'enrollment', 'serve': 'config'}[?variables.role].orValue('')"
  - name: after
    expression: dyn(object).?status.orValue({})
  - name: before
    expression: dyn(oldObject).?status.orValue({})
  - name: refused
    expression: >-
      variables.after.filter(k, k != variables.own && !(k in variables.before && variables.before[k] == variables.after[k])) +
      variables.before.filter(k, k != variables.own && !(k in variables.after))
  validations:
  - expression: size(variables.refused) == 0
    messageExpression: >-
      'role-status: the ' + variables.role + ' role may not change status.' + string(variables.refused[0]) + ' of a NodeIdentity'
    reason: Forbidden
---
{{ include "nodemoat.binding" (list . "nodemoat-controller-identities") }}
{{- end }}
