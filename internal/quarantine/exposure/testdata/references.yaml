# Every way to refer to a Secret from the node "refs". The test asks the server
# about each name that starts with "s-", in both namespaces.
apiVersion: v1
kind: Pod
metadata: {namespace: refs, name: all}
spec:
  nodeName: refs
  imagePullSecrets: [{name: s-pull}, {name: ""}, {name: No_Such_Name}]
  initContainers:
  - name: init
    image: i
    env: [{name: A, valueFrom: {secretKeyRef: {name: s-init-env, key: k}}}]
    envFrom: [{secretRef: {name: s-init-from}}]
  containers:
  - name: main
    image: i
    env: [{name: A, valueFrom: {secretKeyRef: {name: s-env, key: k, optional: true}}}]
    envFrom: [{secretRef: {name: s-from}}, {configMapRef: {name: s-a-configmap}}]
  volumes:
  - {name: a, secret: {secretName: s-volume}}
  - {name: b, projected: {sources: [{secret: {name: s-projected}}]}}
  - {name: c, csi: {driver: d, nodePublishSecretRef: {name: s-csi}}}
  - {name: d, azureFile: {secretName: s-azure, shareName: x}}
  - {name: e, cephfs: {monitors: [m], secretRef: {name: s-cephfs}}}
  - {name: f, cinder: {volumeID: v, secretRef: {name: s-cinder}}}
  - {name: g, flexVolume: {driver: d, secretRef: {name: s-flex}}}
  - {name: h, iscsi: {targetPortal: p, iqn: "iqn.2001-04.com.example:a", lun: 0, secretRef: {name: s-iscsi}}}
  - {name: i, rbd: {monitors: [m], image: i, secretRef: {name: s-rbd}}}
  - {name: j, scaleIO: {gateway: g, system: s, volumeName: v, secretRef: {name: s-scaleio}}}
  - {name: k, storageos: {volumeName: v, secretRef: {name: s-storageos}}}
  - {name: l, persistentVolumeClaim: {claimName: data}}
  - {name: scratch, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}}}}}}
---
apiVersion: v1
kind: Pod
metadata: {namespace: refs, name: finished}
spec: {nodeName: refs, containers: [{name: main, image: i, envFrom: [{secretRef: {name: s-finished}}, {secretRef: {name: s-from}}]}]}
---
apiVersion: v1
kind: Pod
metadata: {namespace: refs, name: terminating}
spec: {nodeName: refs, containers: [{name: main, image: i, envFrom: [{secretRef: {name: s-terminating}}]}]}
---
apiVersion: v1
kind: Pod
metadata: {namespace: refs, name: mirror, annotations: {kubernetes.io/config.mirror: x}}
spec: {nodeName: refs, containers: [{name: main, image: i}], volumes: [{name: a, persistentVolumeClaim: {claimName: mirrors}}]}
---
apiVersion: v1
kind: Pod
metadata: {namespace: refs, name: elsewhere}
spec:
  nodeName: refs-neighbour
  containers: [{name: main, image: i, envFrom: [{secretRef: {name: s-neighbours}}]}]
  volumes: [{name: a, persistentVolumeClaim: {claimName: neighbours}}]
---
apiVersion: v1
kind: Pod
metadata: {namespace: refs, name: pending}
spec: {containers: [{name: main, image: i, envFrom: [{secretRef: {name: s-pending}}]}]}
