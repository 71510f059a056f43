{{- define "nodemoat.role.serve" -}}
{{- $serve := .Values.serve }}
{{- if not $serve.tlsSecret }}{{ fail "roles.serve needs serve.tlsSecret: the name of a kubernetes.io/tls Secret in this namespace, with ca.crt" }}{{ end }}
{{- if not (hasPrefix "https://" $serve.apiServer) }}{{ fail "roles.serve needs serve.apiServer: how a new machine's kubelet reaches the API server, such as https://api.example:6443" }}{{ end }}
{{- if and $serve.url (not (regexMatch "^https://[^/]+/?$" $serve.url)) }}{{ fail "serve.url must be of the form https://HOST:PORT" }}{{ end }}
{{- if and $serve.proxyProtocol (not $serve.trustedProxies) }}{{ fail "serve.proxyProtocol needs serve.trustedProxies" }}{{ end }}
command: serve
hostNetwork: {{ $serve.hostNetwork }}
metricsPort: {{ add (int $serve.port) 2 }}
args:
- --listen=:{{ int $serve.port }}
- --tls-cert=/etc/nodemoat/tls/tls.crt
- --tls-key=/etc/nodemoat/tls/tls.key
- --ca-file=/etc/nodemoat/tls/ca.crt
- {{ print "--api-server=" $serve.apiServer | quote }}
{{- with $serve.url }}
- {{ print "--url=" . | quote }}
{{- end }}
{{- if $serve.tokenSecret }}
- --token-file=/etc/nodemoat/tokens/tokens
{{- end }}
{{- with $serve.trustedProxies }}
- {{ print "--trusted-proxies=" (join "," .) | quote }}
{{- end }}
{{- if $serve.proxyProtocol }}
- --proxy-protocol
{{- end }}
ports:
- {name: machines, containerPort: {{ int $serve.port }}}
volumes:
- {name: tls, secret: {secretName: {{ quote $serve.tlsSecret }}}}
{{- with $serve.tokenSecret }}
- {name: tokens, secret: {secretName: {{ quote . }}}}
{{- end }}
volumeMounts:
- {name: tls, mountPath: /etc/nodemoat/tls, readOnly: true}
{{- if $serve.tokenSecret }}
- {name: tokens, mountPath: /etc/nodemoat/tokens, readOnly: true}
{{- end }}
# serve-policy.yaml narrows the writes.
clusterRules:
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list, watch, create, delete]}
- {apiGroups: [nodemoat.internal], resources: [nodeidentities], verbs: [get, list, watch, relay]}
- {apiGroups: [nodemoat.internal], resources: [quarantines], verbs: [get, list, watch]}
- {apiGroups: [nodemoat.internal], resources: [nodeconfigs], verbs: [list, watch]}
- {apiGroups: [nodemoat.internal], resources: [nodeidentities/status, nodeconfigs/status], verbs: [patch]}
{{- $events := "{apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}" }}
namespaceRules:
  {{ quote .Release.Namespace }}:
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
  {{- if ne .Release.Namespace "default" }}
  default:
  {{- end }}
  - {{ $events }}
{{- end }}
