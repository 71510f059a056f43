# Public: Ignition applies this at first boot, before the machine has proved anything.
apiVersion: nodemoat.internal/v1alpha1
kind: NodeConfig
metadata: {name: 10-base}
spec:
  phase: PreApproval
  ignition:
    ignition: {version: 3.3.0}
    passwd:
      groups: [{name: payments, gid: 2000}]
    storage:
      files:
      - path: /etc/modules-load.d/kubernetes.conf
        mode: 0644
        contents: {source: "data:,br_netfilter%0Aoverlay%0A"}
---
# For every machine, once it has enrolled.
apiVersion: nodemoat.internal/v1alpha1
kind: NodeConfig
metadata: {name: 20-kubelet}
spec:
  ignition:
    ignition: {version: 3.3.0}
    systemd:
      units:
      - name: kubelet.service
        dropins:
        - name: 20-accounting.conf
          contents: |
            [Service]
            MemoryAccounting=true
---
# For the payments pool only. The config is in a Secret, so that the right to read
# NodeConfigs does not show it.
apiVersion: nodemoat.internal/v1alpha1
kind: NodeConfig
metadata: {name: 30-payments}
spec:
  selector: {matchLabels: {pool: payments}}
  secretRef: {name: payments-keys}
---
apiVersion: v1
kind: Secret
metadata: {name: payments-keys, namespace: nodemoat-system}
stringData:
  config.ign: |
    {
      "ignition": {"version": "3.3.0"},
      "storage": {
        "directories": [{"path": "/etc/payments", "mode": 488, "group": {"name": "payments"}}],
        "files": [{
          "path": "/etc/payments/api-key", "mode": 416, "group": {"name": "payments"},
          "contents": {"source": "data:,replace-me"}
        }]
      }
    }
