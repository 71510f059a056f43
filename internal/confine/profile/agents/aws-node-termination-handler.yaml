upstream: {project: aws/aws-node-termination-handler, version: v1.25.6 (62a8761d81)}
images: ["*aws-node-termination-handler"]
rights:
- {verb: patch, resource: nodes}
program: node-termination-handler
settings:
- {name: queueMode, flag: enable-sqs-termination-draining, env: ENABLE_SQS_TERMINATION_DRAINING, switch: true}
policy:
  node:
    labels:
    - aws-node-termination-handler/action
    - aws-node-termination-handler/action-time
    - aws-node-termination-handler/event-id
    - node.kubernetes.io/exclude-from-external-load-balancers
    taints:
    - aws-node-termination-handler/spot-itn
    - aws-node-termination-handler/scheduled-maintenance
    - aws-node-termination-handler/asg-lifecycle-termination
    - aws-node-termination-handler/rebalance-recommendation
    - node.kubernetes.io/out-of-service
    cordon: true
  pods: {evict: true}
  unconfined:
  - {group: "", resources: [events], reason: events have no trustworthy owner}
  - {group: events.k8s.io, resources: [events], reason: events have no trustworthy owner}
cases:
- {setting: queueMode, is: "true", notConfinable: "in queue mode it drains whichever node a message names"}
leavesOpen: >-
  Without `nodemoat webhook`, a node can evict any pod. It can create events. In queue mode it is not confinable.
---
writes:
- {does: cordons, send: strategic-patch, to: nodes, change: {spec: {unschedulable: true}}}
- does: labels its Node
  send: strategic-patch
  to: nodes
  change:
    metadata:
      labels:
        aws-node-termination-handler/action: UncordonAfterReboot
        aws-node-termination-handler/action-time: "1"
        aws-node-termination-handler/event-id: e1
        node.kubernetes.io/exclude-from-external-load-balancers: aws-node-termination-handler
- does: removes a label
  send: json-patch
  to: nodes
  object: {metadata: {labels: {aws-node-termination-handler/action: UncordonAfterReboot}}}
  jsonPatch: [{op: remove, path: /metadata/labels/aws-node-termination-handler~1action}]
- does: taints its Node
  send: update
  to: nodes
  change:
    spec:
      taints:
      - {key: aws-node-termination-handler/spot-itn, value: e1, effect: NoSchedule}
      - {key: aws-node-termination-handler/scheduled-maintenance, value: e1, effect: NoExecute}
      - {key: aws-node-termination-handler/asg-lifecycle-termination, value: e1, effect: PreferNoSchedule}
      - {key: aws-node-termination-handler/rebalance-recommendation, value: e1, effect: NoSchedule}
      - {key: node.kubernetes.io/out-of-service, value: nodeshutdown, effect: NoExecute}
- {does: evicts a pod, anyNode: true, send: create, to: pods/eviction}
- does: records an event
  needs: emitKubernetesEvents
  anyNode: true
  send: create
  to: events
  object: {apiVersion: v1, kind: Event, metadata: {namespace: default, name: "{node}.1"}, involvedObject: {kind: Node, name: "{node}"}}
