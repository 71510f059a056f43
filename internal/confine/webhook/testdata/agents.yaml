# Two agents that have profiles, and four accounts with the same wide rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: drainer}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
- {apiGroups: [""], resources: [pods], verbs: [get, list]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: drainer}
roleRef: {kind: ClusterRole, name: drainer, apiGroup: rbac.authorization.k8s.io}
subjects: [{kind: ServiceAccount, namespace: agents, name: kured}, {kind: ServiceAccount, namespace: agents, name: terminations}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: agents, name: kured}
spec:
  selector: {matchLabels: {app: kured}}
  template:
    metadata: {labels: {app: kured}}
    spec: {serviceAccountName: kured, containers: [{name: main, image: example.invalid/kubereboot/kured}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: agents, name: terminations}
spec:
  selector: {matchLabels: {app: terminations}}
  template:
    metadata: {labels: {app: terminations}}
    spec: {serviceAccountName: terminations, containers: [{name: main, image: example.invalid/aws-node-termination-handler}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: wide}
rules:
- apiGroups: [""]
  resources: [pods, pods/status, pods/log, pods/eviction, pods/exec, pods/attach, pods/portforward, secrets, configmaps, services, nodes/proxy, nodes/metrics]
  verbs: [get, list, watch, create]
- {apiGroups: [""], resources: [users], resourceNames: [somebody], verbs: [impersonate]}
- {apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicybindings], resourceNames: [absent], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: wide}
roleRef: {kind: ClusterRole, name: wide, apiGroup: rbac.authorization.k8s.io}
subjects:
- {kind: ServiceAccount, namespace: agents, name: held}
- {kind: ServiceAccount, namespace: agents, name: warned}
- {kind: ServiceAccount, namespace: agents, name: audited}
- {kind: ServiceAccount, namespace: agents, name: free}
