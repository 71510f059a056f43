# The agents that policy.yaml and compiled.yaml are about.
apiVersion: v1
kind: Namespace
metadata: {name: agents}
---
apiVersion: v1
kind: ServiceAccount
metadata: {namespace: agents, name: example}
---
apiVersion: v1
kind: ServiceAccount
metadata: {namespace: agents, name: watcher}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: example}
rules:
- {apiGroups: [""], resources: [nodes, nodes/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: example}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: example}
subjects: [{kind: ServiceAccount, namespace: agents, name: example}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {namespace: agents, name: example}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, update]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [lock], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: agents, name: example}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: example}
subjects: [{kind: ServiceAccount, namespace: agents, name: example}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: watcher}
rules:
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: watcher}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: watcher}
subjects: [{kind: ServiceAccount, namespace: agents, name: watcher}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: agents, name: example}
spec:
  selector: {matchLabels: {app: example}}
  template:
    metadata: {labels: {app: example}}
    spec:
      serviceAccountName: example
      nodeSelector: {node-restriction.kubernetes.io/pool: payments}
      containers: [{name: agent, image: registry.example/agent:1}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: agents, name: watcher}
spec:
  selector: {matchLabels: {app: watcher}}
  template:
    metadata: {labels: {app: watcher}}
    spec:
      serviceAccountName: watcher
      nodeSelector: {node-restriction.kubernetes.io/pool: edge}
      containers: [{name: agent, image: registry.example/watcher:1}]
