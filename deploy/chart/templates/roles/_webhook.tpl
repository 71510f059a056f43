{{- define "nodemoat.role.webhook" -}}
{{- $webhook := .Values.webhook }}
{{- if eq $webhook.certManager (not (empty $webhook.tlsSecret)) }}
{{- fail "the webhook needs one of webhook.certManager and webhook.tlsSecret" }}
{{- end }}
{{- if and (or $webhook.authorizer $webhook.clientNames) (not $webhook.clientCASecret) }}
{{- fail "webhook.authorizer and webhook.clientNames need webhook.clientCASecret" }}
{{- end }}
command: webhook
hostNetwork: {{ $webhook.hostNetwork }}
metricsPort: {{ add (int $webhook.port) 2 }}
{{- with $webhook.apiServer }}
{{- $host := (urlParse .).host }}
env:
- {name: KUBERNETES_SERVICE_HOST, value: {{ (urlParse .).hostname | quote }}}
- {name: KUBERNETES_SERVICE_PORT, value: {{ regexFind ":[0-9]+$" $host | trimPrefix ":" | default "443" | quote }}}
{{- end }}
args:
- --listen=:{{ $webhook.port }}
- --tls-cert=/etc/nodemoat/tls/tls.crt
- --tls-key=/etc/nodemoat/tls/tls.key
- --shutdown-delay=5s
{{- if $webhook.authorizer }}
- --authorizer
{{- end }}
{{- if $webhook.clientCASecret }}
- --client-ca-file=/etc/nodemoat/clients/ca.crt
{{- end }}
{{- range $webhook.clientNames }}
- {{ print "--client-names=" . | quote }}
{{- end }}
ports:
- {name: webhook, containerPort: {{ $webhook.port }}}
volumes:
- {name: tls, secret: {secretName: {{ $webhook.tlsSecret | default "nodemoat-webhook-tls" | quote }}}}
{{- with $webhook.clientCASecret }}
- {name: clients, secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}}
{{- end }}
volumeMounts:
- {name: tls, mountPath: /etc/nodemoat/tls, readOnly: true}
{{- if $webhook.clientCASecret }}
- {name: clients, mountPath: /etc/nodemoat/clients, readOnly: true}
{{- end }}
clusterRules:
- {apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicies, validatingwebhookconfigurations], verbs: [list, watch]}
{{- if $webhook.authorizer }}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
- {apiGroups: [nodemoat.internal], resources: [quarantines], verbs: [list, watch]}
{{- else }}
- {apiGroups: [""], resources: [pods], verbs: [get]}
{{- end }}
{{- end }}
