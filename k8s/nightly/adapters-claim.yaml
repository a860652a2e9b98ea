# vLLM reads each adapter from here, so its pods must mount this volume at /adapters too.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: keryx-adapters
spec:
  accessModes: [ReadWriteMany]
  storageClassName: shared  # one that many nodes can mount, such as NFS, EFS or Filestore
  resources:
    requests: {storage: 100Gi}  # also holds the base model's weights, between nights
