{{- if .Values.roles.serve.enabled }}
{{- $user := print (include "nodemoat.userPrefix" .) "serve" | toJson }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemoat-serve
  labels: {{- include "nodemoat.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConditions:
  {{- /* The object's name is looked at, since generateName leaves the request's empty. */}}
  - name: is-serve-or-takes-its-names
    expression: >-
      request.userInfo.username == {{ $user }} ||
      request.operation == 'CREATE' && dyn(object).metadata.?name.orValue('').startsWith('nodemoat-relay-')
  matchConstraints:
    resourceRules:
    - {apiGroups: [certificates.k8s.io], apiVersions: ["*"], resources: [certificatesigningrequests], operations: [CREATE, DELETE]}
    - {apiGroups: [nodemoat.internal], apiVersions: ["*"], resources: [nodeidentities/status], operations: [UPDATE]}
  variables:
  - name: isServe
    expression: {{ print "request.userInfo.username == " $user | quote }}
  - name: isRequest
    expression: request.resource.group == 'certificates.k8s.io'
  - name: csr
    expression: "request.operation == 'DELETE' ? dyn(oldObject) : dyn(object)"
  - name: newStatus
    expression: dyn(object).?status.orValue({})
  - name: oldStatus
    expression: dyn(oldObject).?status.orValue({})
  validations:
  - expression: >-
      !variables.isServe || !variables.isRequest ||
      variables.csr.metadata.name.matches('^nodemoat-relay-.+-[0-2]$') &&
      variables.csr.metadata.?labels[?'nodemoat.internal/relayed'].orValue('') == 'true' &&
      variables.csr.spec.signerName == 'kubernetes.io/kube-apiserver-client-kubelet' &&
      variables.csr.spec.username == request.userInfo.username
    message: "serve-requests: the join server may create and delete only its own relayed requests for kubelets' client certificates"
    reason: Forbidden
  {{- /* Any node may create a CSR, and could otherwise fill a machine's slots. */}}
  - expression: >-
      variables.isServe || authorizer.group('nodemoat.internal').resource('nodeidentities').check('relay').allowed()
    message: "serve-names: names that begin with nodemoat-relay- are for the join server"
    reason: Forbidden
  - expression: >-
      variables.isRequest ||
      variables.newStatus.all(k, k == 'config' || k in variables.oldStatus && variables.oldStatus[k] == variables.newStatus[k]) &&
      variables.oldStatus.all(k, k == 'config' || k in variables.newStatus)
    message: "serve-status: the join server may change only status.config of a NodeIdentity"
    reason: Forbidden
---
{{ include "nodemoat.binding" (list . "nodemoat-serve") }}
{{- end }}
