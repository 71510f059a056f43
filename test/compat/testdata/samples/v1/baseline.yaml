# Findings that nodemoat scan --baseline accepts. Each entry holds through the
# day that it expires, and only while its finding has not grown.
apiVersion: nodemoat.internal/v1alpha1
kind: Baseline
entries:
  - rule: run-as-non-root
    workload: {kind: DaemonSet, namespace: legacy, name: agent}
    part: agent
    severity: high
    reason: Confined next quarter
    expires: "2099-01-01"
  - rule: workload-write
    workload: {kind: DaemonSet, namespace: legacy, name: agent}
    severity: high
    grants:
      - {verbs: [patch, update], group: apps, resource: daemonsets, namespace: legacy, names: [agent]}
    reason: Confined next quarter
    expires: "2099-01-01"
  - unknown: ClusterRoleBinding/legacy gives ServiceAccount legacy/agent the ClusterRole "defined-elsewhere", which is not in the input, so those rights are not known.
    reason: Confined next quarter
    expires: "2099-01-01"
