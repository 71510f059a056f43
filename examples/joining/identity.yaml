# One expected machine. "nodemoat join --print-identity" prints this on the machine
# itself, with its TPM's key.
apiVersion: nodemoat.internal/v1alpha1
kind: NodeIdentity
metadata:
  name: worker-7
  labels: {pool: payments} # NodeConfigs select by these
spec:
  addresses:
  - {type: InternalIP, address: 192.0.2.7}
  - {type: InternalDNS, address: worker-7.example}
  labels: {node-restriction.kubernetes.io/pool: payments}
  taints: [{key: pool, value: payments, effect: NoSchedule}]
  attestation:
    tpm: {endorsementKeySHA256: "0000000000000000000000000000000000000000000000000000000000000000"}
