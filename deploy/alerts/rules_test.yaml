# promtool test rules deploy/alerts/rules_test.yaml
rule_files: [nodemoat.rules.yaml]
tests:
- name: a healthy cluster, with old events
  interval: 1m
  input_series:
  - {series: 'up{job="n",instance="a"}', values: 1x60}
  - {series: 'nodemoat_leader{role="inventory",instance="a"}', values: 1x20 0x40}
  - {series: 'nodemoat_leader{role="inventory",instance="b"}', values: 0x22 1x38}
  - {series: nodemoat_webhook_certificate_expiry_timestamp_seconds, values: 9000000x60}
  - {series: nodemoat_inventory_restored_total, values: 3x60}
  - {series: 'nodemoat_inventory_node_writes_total{result="conflict"}', values: 0+1x60}
  - {series: 'nodemoat_inventory_identities{reason="NodeNotFound"}', values: 2x60}
  - {series: 'nodemoat_approver_decisions_total{job="n",instance="a",result="denied"}', values: 1x60}
  - {series: 'nodemoat_serve_requests_total{result="UnknownCaller"}', values: 0+9x60}
  - {series: 'nodemoat_quarantine_isolated{node="w"}', values: 0 1x60}
  - {series: 'nodemoat_webhook_decisions_total{job="n",instance="a",result="deny"}', values: 4x60}
  - {series: nodemoat_webhook_unrouted_agents, values: 0x60}
  promql_expr_test:
  - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 60m, exp_samples: []}

- name: every fault
  interval: 1m
  input_series:
  - {series: 'up{job="n",instance="a"}', values: 1x60}
  - {series: 'nodemoat_leader{role="inventory"}', values: 0x60}
  - {series: 'nodemoat_leader{role="approver"}', values: 1x20 stale}
  - {series: nodemoat_webhook_certificate_expiry_timestamp_seconds, values: 9000000x20 stale}
  - {series: nodemoat_serve_certificate_expiry_timestamp_seconds, values: 90000x60}
  - {series: nodemoat_inventory_restored_total, values: 0x55 1x5}
  - {series: 'nodemoat_inventory_node_writes_total{result="failed"}', values: 0+1x60}
  - {series: 'nodemoat_inventory_identities{reason="DuplicateAddress"}', values: 2x60}
  - {series: 'nodemoat_approver_waiting_requests{reason="EvidenceRefused"}', values: 1x60}
  - {series: 'nodemoat_approver_decisions_total{job="n",instance="a",result="denied"}', values: 1x55 2x5}
  - {series: 'nodemoat_approver_decisions_total{job="n",instance="a",result="overruled"}', values: _x55 1x5}
  - {series: 'nodemoat_serve_requests_total{result="NotSigned"}', values: 0+1x60}
  - {series: 'nodemoat_quarantine_isolated{node="w"}', values: 0x60}
  - {series: 'nodemoat_quarantine_pod_removals_total{action="Evict",result="refused"}', values: 0+12x60}
  - {series: 'nodemoat_webhook_decisions_total{job="n",instance="a",result="deny"}', values: _x55 1x5}
  - {series: nodemoat_webhook_unrouted_agents, values: 1x60}
  promql_expr_test:
  - expr: count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 60m
    exp_samples:
    - {labels: '{alertname="NodemoatNoLeader"}', value: 2}
    - {labels: '{alertname="NodemoatServerGone"}', value: 1}
    - {labels: '{alertname="NodemoatCertificateEnding"}', value: 1}
    - {labels: '{alertname="NodemoatNodeChangeUndone"}', value: 1}
    - {labels: '{alertname="NodemoatNodeWritesFailing"}', value: 1}
    - {labels: '{alertname="NodemoatAddressConflict"}', value: 1}
    - {labels: '{alertname="NodemoatRequestsWaiting"}', value: 1}
    - {labels: '{alertname="NodemoatRequestDeniedOrOverruled"}', value: 2}
    - {labels: '{alertname="NodemoatJoinsFailing"}', value: 1}
    - {labels: '{alertname="NodemoatQuarantineNotIsolated"}', value: 1}
    - {labels: '{alertname="NodemoatPodRemovalRefused"}', value: 1}
    - {labels: '{alertname="NodemoatWebhookDenied"}', value: 1}
    - {labels: '{alertname="NodemoatWebhookUnrouted"}', value: 1}
