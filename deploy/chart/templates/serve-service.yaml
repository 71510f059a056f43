{{- if .Values.roles.serve.enabled }}
{{- $serve := .Values.serve }}
apiVersion: v1
kind: Service
metadata:
  name: nodemoat-serve
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodemoat.labels" . | nindent 4 }}
  {{- with $serve.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $serve.service.type }}
  {{- if ne $serve.service.type "ClusterIP" }}
  # Otherwise every caller would have a node's address.
  externalTrafficPolicy: Local
  {{- end }}
  selector: {{- include "nodemoat.selector" "serve" | nindent 4 }}
  ports:
  - {name: machines, port: {{ int $serve.port }}, targetPort: machines}
{{- end }}
