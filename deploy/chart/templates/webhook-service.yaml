{{- if .Values.roles.webhook.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: nodemoat-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodemoat.labels" . | nindent 4 }}
spec:
  selector: {{- include "nodemoat.selector" "webhook" | nindent 4 }}
  ports:
  - {name: webhook, port: 443, targetPort: webhook}
{{- end }}
