# Prometheus alerts for nodemoat's roles. docs/metrics.md says how to load them.
#
# A counter with labels has no series until its first event, and increase() does
# not see that event. The rules for rare events therefore also fire for a series
# that is new while its process was being scraped.
groups:
- name: nodemoat
  rules:
  - alert: NodemoatNoLeader
    # A role that has no process left has no series, so it is remembered for a day.
    expr: |
      max by (role) (nodemoat_leader) == 0
      or (max by (role) (last_over_time(nodemoat_leader[1d])) unless max by (role) (nodemoat_leader))
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No process does the work of the role {{ $labels.role }}.
      description: Look at the pods and the log of the Deployment nodemoat-{{ $labels.role }}.

  - alert: NodemoatServerGone
    expr: |
      label_replace(count(last_over_time(nodemoat_webhook_certificate_expiry_timestamp_seconds[1d]))
        unless count(nodemoat_webhook_certificate_expiry_timestamp_seconds), "role", "webhook", "", "")
      or label_replace(count(last_over_time(nodemoat_serve_certificate_expiry_timestamp_seconds[1d]))
        unless count(nodemoat_serve_certificate_expiry_timestamp_seconds), "role", "serve", "", "")
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No process of the role {{ $labels.role }} answers Prometheus.
      description: Look at the pods and the log of the Deployment nodemoat-{{ $labels.role }}.

  - alert: NodemoatCertificateEnding
    expr: |
      label_replace(min(nodemoat_webhook_certificate_expiry_timestamp_seconds), "role", "webhook", "", "") - time() < 7 * 86400
      or label_replace(min(nodemoat_serve_certificate_expiry_timestamp_seconds), "role", "serve", "", "") - time() < 7 * 86400
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The certificate of the role {{ $labels.role }} ends within a week, or has ended.
      description: Renew it in its Secret. The role needs no restart.

  - alert: NodemoatNodeChangeUndone
    expr: sum(increase(nodemoat_inventory_restored_total[15m])) > 0
    labels: {severity: warning}
    annotations:
      summary: Someone changed a label or taint that a NodeIdentity sets, and it was put back.
      description: The audit log says who wrote to the Node.

  - alert: NodemoatNodeWritesFailing
    expr: sum(increase(nodemoat_inventory_node_writes_total{result="failed"}[5m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The inventory cannot write to a Node.
      description: Look for the reason WriteFailed in "kubectl get nodeidentities -o yaml".

  - alert: NodemoatAddressConflict
    expr: max by (reason) (nodemoat_inventory_identities{reason=~"UnlistedAddress|DuplicateAddress"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "NodeIdentities that are not ready for {{ $labels.reason }}: {{ $value }}."
      description: A Node claims an address that its identity does not list, or two identities list the same one.

  - alert: NodemoatRequestsWaiting
    expr: max by (reason) (nodemoat_approver_waiting_requests) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "Certificate requests that wait for {{ $labels.reason }}: {{ $value }}."
      description: Run "nodemoat status NODE", or read the requests' conditions.

  - alert: NodemoatRequestDeniedOrOverruled
    expr: |
      sum by (result) (
        increase(nodemoat_approver_decisions_total{result=~"denied|overruled"}[15m]) > 0
        or (nodemoat_approver_decisions_total{result=~"denied|overruled"} unless nodemoat_approver_decisions_total offset 15m)
          and on (job, instance) up offset 15m == 1
      )
    labels: {severity: warning}
    annotations:
      summary: "The approver refused a certificate request: {{ $labels.result }}."
      description: Overruled means that someone else approved it. The approver's log names the request and the reason.

  - alert: NodemoatJoinsFailing
    expr: sum by (result) (increase(nodemoat_serve_requests_total{result=~"ConfigInvalid|NotJudged|NotSigned|ServerError|SlotsTaken"}[5m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The join server turns expected machines away for {{ $labels.result }}.
      description: The fault is in the cluster. The Events on the NodeIdentities say what to do.

  - alert: NodemoatQuarantineNotIsolated
    expr: max by (node) (nodemoat_quarantine_isolated) == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: The quarantine of {{ $labels.node }} is not confirmed.
      description: Its credentials may still write. Read the condition Isolated in "kubectl get quarantine {{ $labels.node }} -o yaml".

  - alert: NodemoatPodRemovalRefused
    expr: sum by (action) (increase(nodemoat_quarantine_pod_removals_total{result="refused"}[10m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Pods cannot be taken off a quarantined node.
      description: A PodDisruptionBudget or an admission policy may be in the way. Read "kubectl get quarantines -o yaml".

  - alert: NodemoatWebhookDenied
    expr: |
      sum by (review, rule) (
        increase(nodemoat_webhook_decisions_total{result="deny"}[15m]) > 0
        or (nodemoat_webhook_decisions_total{result="deny"} unless nodemoat_webhook_decisions_total offset 15m)
          and on (job, instance) up offset 15m == 1
      )
    labels: {severity: warning}
    annotations:
      summary: The webhook refused an agent's request, by the rule {{ $labels.rule }}.
      description: Either its policy is too narrow or its token is misused. The webhook's log names the agent and its node.

  - alert: NodemoatWebhookUnrouted
    expr: max(nodemoat_webhook_unrouted_agents) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "Agents whose evictions or exec do not reach the webhook: {{ $value }}."
      description: They may do so on any node. Apply the output of "nodemoat confine --webhook-service NAMESPACE".
