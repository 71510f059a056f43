{{- if .Values.roles.quarantine.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemoat-controller-devices
  labels: {{- include "nodemoat.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConditions:
  - name: is-the-quarantine-role
    expression: request.userInfo.username == {{ print (include "nodemoat.userPrefix" .) "quarantine" | quote }}
  matchConstraints:
    resourceRules:
    - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [devicetaintrules], operations: [CREATE, UPDATE, DELETE]}
  validations:
  - expression: >-
      [dyn(object), dyn(oldObject)].all(rule, rule == null ||
        rule.metadata.name.startsWith('nodemoat-quarantine-') && rule.metadata.?annotations[?'nodemoat.internal/node'].orValue('') != '')
    message: "role-devices: the quarantine role may write only its own rules, named nodemoat-quarantine-* and annotated nodemoat.internal/node"
    reason: Forbidden
  - expression: >-
      object == null || dyn(object).spec.?deviceSelector.?driver.orValue('') != '' && dyn(object).spec.?deviceSelector.?pool.orValue('') != ''
    message: "role-devices: a rule must name a driver and a pool, or it would taint the devices of other nodes"
    reason: Forbidden
  - expression: object == null || dyn(object).spec.taint.key == 'nodemoat.internal/quarantined'
    message: "role-devices: the quarantine role may set only the taint nodemoat.internal/quarantined"
    reason: Forbidden
---
{{ include "nodemoat.binding" (list . "nodemoat-controller-devices") }}
{{- end }}
