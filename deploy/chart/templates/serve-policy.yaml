{{- if .Values.roles.serve.enabled }}
{{- $isServe := print "request.userInfo.username == " (print (include "nodemoat.userPrefix" .) "serve" | toJson) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemoat-serve
  labels: {{- include "nodemoat.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConditions:
  - name: is-serve-or-takes-its-names
    expression: >-
      {{ $isServe }} ||
      request.operation == 'CREATE' && object.metadata.name.startsWith('nodemoat-relay-')
  matchConstraints:
    resourceRules:
    - {apiGroups: [certificates.k8s.io], apiVersions: ["*"], resources: [certificatesigningrequests], operations: [CREATE, DELETE]}
  variables:
  - name: isServe
    expression: {{ quote $isServe }}
  - name: csr
    expression: "request.operation == 'DELETE' ? dyn(oldObject) : dyn(object)"
  validations:
  - expression: >-
      !variables.isServe ||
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
---
{{ include "nodemoat.binding" (list . "nodemoat-serve") }}
{{- end }}
