{{- /*
A CA of its own signs the certificate, so that a renewal changes nothing that the
API server was told to trust.
*/}}
{{- if and .Values.roles.webhook.enabled .Values.webhook.certManager }}
{{- $loopback := .Values.webhook.hostNetwork | ternary (list "127.0.0.1") list }}
{{- $objects := list
  (list "Issuer" "nodemoat-webhook-root" (dict "selfSigned" dict))
  (list "Certificate" "nodemoat-webhook-ca" (dict
    "isCA" true "commonName" "nodemoat-webhook-ca" "secretName" "nodemoat-webhook-ca" "duration" "87600h0m0s"
    "privateKey" (dict "algorithm" "ECDSA" "rotationPolicy" "Never") "issuerRef" (dict "name" "nodemoat-webhook-root")))
  (list "Issuer" "nodemoat-webhook" (dict "ca" (dict "secretName" "nodemoat-webhook-ca")))
  (list "Certificate" "nodemoat-webhook" (dict
    "dnsNames" (list (print "nodemoat-webhook." .Release.Namespace ".svc")) "ipAddresses" $loopback "secretName" "nodemoat-webhook-tls"
    "usages" (list "digital signature" "server auth")
    "privateKey" (dict "algorithm" "ECDSA" "rotationPolicy" "Always") "issuerRef" (dict "name" "nodemoat-webhook"))) }}
{{- range $objects }}
---
apiVersion: cert-manager.io/v1
kind: {{ first . }}
metadata:
  name: {{ index . 1 }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "nodemoat.labels" $ | nindent 4 }}
spec: {{- last . | toYaml | nindent 2 }}
{{- end }}
{{- end }}
