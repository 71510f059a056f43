{{- range $name, $role := include "nodemoat.roles" . | fromJson }}
{{- $own := get $.Values.roles $name }}
{{- $replicas := hasKey $own "replicas" | ternary $own.replicas $.Values.replicas | int }}
{{- $resources := $own.resources | default $.Values.resources | default dict }}
{{- $image := $.Values.image }}
{{- /* On the host's network these are the node's ports, so each role has its own. */}}
{{- $metricsPort := $role.metricsPort | default 8080 | int }}
{{- $probePort := add1 $metricsPort }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodemoat-{{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "nodemoat.labels" $ | nindent 4 }}
spec:
  replicas: {{ $replicas }}
  {{- if $role.hostNetwork }}
  {{- /* An extra pod would find its ports taken on every node. */}}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "nodemoat.selector" $name | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "nodemoat.selector" $name | fromYaml) ($.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $.Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: nodemoat-{{ $name }}
      {{- with $.Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with $image.pullSecrets }}
      imagePullSecrets:
      {{- range . }}
      - name: {{ quote . }}
      {{- end }}
      {{- end }}
      enableServiceLinks: false
      {{- if $role.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with $role.volumes }}
      volumes: {{- toYaml . | nindent 6 }}
      {{- end }}
      nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") ($.Values.placement.nodeSelector | default dict) | toYaml | nindent 8 }}
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      {{- with $.Values.placement.tolerations }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      affinity:
        nodeAffinity:
          {{- if and (eq $.Values.placement.controlPlane "Required") (not $.Values.placement.nodeSelector) }}
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference:
              matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
          {{- end }}
      {{- /*
      Spread among control-plane nodes only. Spreading over all nodes would outscore
      the preference above, and send the second replica to a worker.
      */}}
      {{- if or (eq $.Values.placement.controlPlane "Required") $.Values.placement.nodeSelector }}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{- include "nodemoat.selector" $name | nindent 12 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: {{ $role.command | default "controller" }}
        {{- if $image.digest }}
        image: {{ print $image.repository "@" $image.digest | quote }}
        {{- else }}
        image: {{ print $image.repository ":" ($image.tag | default $.Chart.AppVersion) | quote }}
        {{- end }}
        imagePullPolicy: {{ $image.pullPolicy }}
        args:
        {{- if $role.command }}
        - {{ $role.command }}
        {{- else }}
        - controller
        - --roles={{ $name }}
        {{- end }}
        - --namespace={{ $.Release.Namespace }}
        - --log-format={{ $.Values.log.format }}
        - --verbosity={{ $.Values.log.verbosity }}
        - --probe-address=:{{ $probePort }}
        {{- if $.Values.metrics.enabled }}
        - --metrics-address=:{{ $metricsPort }}
        {{- end }}
        {{- range concat ($role.args | default list) ($own.extraArgs | default list) }}
        - {{ quote . }}
        {{- end }}
        {{- with $role.volumeMounts }}
        volumeMounts: {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- $env := $role.env | default list }}
        {{- if dig "limits" "memory" "" $resources }}
        {{- $env = append $env (fromYaml `{name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}`) }}
        {{- end }}
        {{- with $env }}
        env: {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        - {name: probes, containerPort: {{ $probePort }}}
        {{- if $.Values.metrics.enabled }}
        - {name: metrics, containerPort: {{ $metricsPort }}}
        {{- end }}
        {{- with $role.ports }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        livenessProbe:
          httpGet: {path: /healthz, port: probes}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: probes}
          timeoutSeconds: 5
        resources: {{- toYaml $resources | nindent 10 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodemoat-{{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "nodemoat.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "nodemoat.selector" $name | nindent 6 }}
{{- end }}
{{- end }}
