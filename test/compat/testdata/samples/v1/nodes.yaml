# Nodes with the records that the roles keep. Each key called "stale" is in a
# record and no longer wanted. Each called "foreign" is in none.
apiVersion: v1
kind: Node
metadata:
  name: worker-7
  labels:
    kubernetes.io/hostname: worker-7
    node-restriction.kubernetes.io/pool: payments
    site.example/stale: "true"
    site.example/foreign: "true"
    agent.example/gpu: "true"
    agent.example/stale: "true"
    agent.example/stale-heartbeat: "true"
    agent.example/foreign: "true"
  annotations:
    agent.example/ip: 192.0.2.107
    agent.example/stale: "true"
    agent.example/foreign: "true"
    nodemoat.internal/labels: node-restriction.kubernetes.io/pool,site.example/stale
    nodemoat.internal/taints: pool:NoSchedule,site.example/stale:NoSchedule
    nodemoat.internal/addresses: 192.0.2.6
    nodemoat.internal/wrote-addresses: InternalIP=192.0.2.6
    shadow.nodemoat.internal/labels: "@agents/example,agent.example/gpu,agent.example/stale"
    shadow.nodemoat.internal/annotations: "@agents/example,agent.example/ip,agent.example/stale"
    heartbeat.nodemoat.internal/labels: "@agents/example,agent.example/stale-heartbeat"
spec:
  taints:
  - {key: pool, value: payments, effect: NoSchedule}
  - {key: site.example/stale, effect: NoSchedule}
  - {key: site.example/foreign, effect: NoSchedule}
status:
  addresses: [{type: InternalIP, address: 192.0.2.6}]
---
apiVersion: v1
kind: Node
metadata:
  name: worker-8
  labels:
    kubernetes.io/hostname: worker-8
    node-restriction.kubernetes.io/pool: edge
---
apiVersion: v1
kind: Node
metadata:
  name: worker-9
  uid: 6f1d3c1e-5b0a-4c57-9d0e-2a7b8c9d0e1f
  labels:
    kubernetes.io/hostname: worker-9
  annotations:
    nodemoat.internal/quarantined: v1,node-restriction.kubernetes.io/pool=payments
spec:
  taints:
  - {key: nodemoat.internal/quarantined, value: 953310203989bc8bfa4310aed50eb0e2, effect: NoSchedule}
