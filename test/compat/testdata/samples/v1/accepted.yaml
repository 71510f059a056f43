# What baseline.yaml accepts.
apiVersion: v1
kind: ServiceAccount
metadata: {namespace: legacy, name: agent}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {namespace: legacy, name: agent}
rules:
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [agent], verbs: [patch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: legacy, name: agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: agent}
subjects: [{kind: ServiceAccount, namespace: legacy, name: agent}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: legacy}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: defined-elsewhere}
subjects: [{kind: ServiceAccount, namespace: legacy, name: agent}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: legacy, name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      serviceAccountName: agent
      containers:
      - name: agent
        image: registry.example/agent:1
        securityContext: {runAsNonRoot: true, runAsUser: 0}
