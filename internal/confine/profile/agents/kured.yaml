upstream: {project: kubereboot/kured, version: 1.23.0 (51220cc778)}
images: [kured, "*kubereboot-kured", "*weaveworks-kured"]
rights:
- {verb: patch, resource: nodes}
program: kured
settings:
- {name: lockName, flag: ds-name, env: KURED_DS_NAME, envWins: true, emptyEnvCounts: true, default: kured}
- {name: lockNamespace, flag: ds-namespace, env: KURED_DS_NAMESPACE, envWins: true, emptyEnvCounts: true, default: kube-system}
- {name: lockKey, flag: lock-annotation, env: KURED_LOCK_ANNOTATION, envWins: true, emptyEnvCounts: true, default: weave.works/kured-node-lock}
- {name: taint, flag: prefer-no-schedule-taint, env: KURED_PREFER_NO_SCHEDULE_TAINT, envWins: true, emptyEnvCounts: true}
- {name: labelsBefore, flag: pre-reboot-node-labels, env: KURED_PRE_REBOOT_NODE_LABELS, list: true, rewrite: [{match: "([^=]*)=.*", to: "${1}"}]}
- {name: labelsAfter, flag: post-reboot-node-labels, env: KURED_POST_REBOOT_NODE_LABELS, list: true, rewrite: [{match: "([^=]*)=.*", to: "${1}"}]}
policy:
  node:
    labels: ["{labelsBefore}", "{labelsAfter}"]
    annotations: [weave.works/kured-reboot-in-progress, weave.works/kured-most-recent-reboot-needed]
    taints: ["{taint}"]
    cordon: true
  pods: {delete: true, evict: true}
  shared:
  - {group: apps, resources: [daemonsets], namespace: "{lockNamespace}", names: ["{lockName}"], annotations: ["{lockKey}"]}
leavesOpen: >-
  Without `nodemoat webhook`, a node can evict any pod. It can hold or break the reboot lock.
---
writes:
- does: takes the lock
  anyNode: true
  send: update
  to: daemonsets
  object: &lock
    apiVersion: apps/v1
    kind: DaemonSet
    metadata: {namespace: kube-system, name: kured}
    spec:
      selector: {matchLabels: {name: kured}}
      template:
        metadata: {labels: {name: kured}}
        spec: {containers: [{name: kured, image: example.invalid/kured}]}
  change: {metadata: {annotations: {weave.works/kured-node-lock: '{"nodeID":"{node}"}'}}}
- does: changes its pod template with the lock
  refused: own-keys
  send: update
  to: daemonsets
  object: *lock
  change:
    metadata: {annotations: {weave.works/kured-node-lock: '{"nodeID":"{node}"}'}}
    spec: {template: {spec: {containers: [{name: kured, image: example.invalid/other}]}}}
- {does: cordons, send: strategic-patch, to: nodes, change: {spec: {unschedulable: true}}}
- {does: uncordons, send: strategic-patch, to: nodes, object: {spec: {unschedulable: true}}, change: {spec: {unschedulable: null}}}
- does: notes the reboot
  send: strategic-patch
  to: nodes
  change: {metadata: {annotations: {weave.works/kured-reboot-in-progress: now, weave.works/kured-most-recent-reboot-needed: now}}}
- does: clears the note
  send: json-patch
  to: nodes
  object: {metadata: {annotations: {weave.works/kured-reboot-in-progress: now}}}
  jsonPatch: [{op: remove, path: /metadata/annotations/weave.works~1kured-reboot-in-progress}]
- {does: evicts a pod, anyNode: true, send: create, to: pods/eviction}
- {does: deletes a pod, send: delete, to: pods}
