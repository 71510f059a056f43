{{- /*
CEL cannot read a request's subject. A kubelet's own request counts as a renewal,
since the controller manager approves one only for the name that the kubelet has.
*/}}
{{- if ne .Values.approver.autoApproval "Allow" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemoat-auto-approval
  labels: {{- include "nodemoat.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [certificates.k8s.io], apiVersions: ["*"], resources: [certificatesigningrequests/approval], operations: [UPDATE]}
  matchConditions:
  - name: is-for-a-kubelet
    expression: object.spec.signerName == 'kubernetes.io/kube-apiserver-client-kubelet'
  - name: is-not-a-renewal
    expression: "!(object.spec.?username.orValue('').startsWith('system:node:') && 'system:nodes' in object.spec.?groups.orValue([]))"
  - name: is-not-the-approver
    expression: request.userInfo.username != '{{ include "nodemoat.userPrefix" . }}approver'
  - name: approves
    expression: >-
      object.?status.?conditions.orValue([]).exists(c, c.type == 'Approved') &&
      !oldObject.?status.?conditions.orValue([]).exists(c, c.type == 'Approved')
  validations:
  {{- /* An administrator is whoever could lift this policy. Some clusters make the controller manager one. */}}
  - expression: >-
      !(request.userInfo.username in ['system:kube-controller-manager', 'system:serviceaccount:kube-system:certificate-controller']) &&
      authorizer.group('admissionregistration.k8s.io').resource('validatingadmissionpolicybindings').name('nodemoat-auto-approval').check('delete').allowed()
    messageExpression: >-
      'auto-approval: ' + request.userInfo.username + ' may not approve the first certificate of a kubelet; ' +
      'that is for the nodemoat approver, once the machine has a NodeIdentity, or for an administrator'
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodemoat-auto-approval
  labels: {{- include "nodemoat.labels" . | nindent 4 }}
spec:
  policyName: nodemoat-auto-approval
  validationActions: [{{ .Values.approver.autoApproval }}]
{{- end }}
