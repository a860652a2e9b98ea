apiVersion: batch/v1
kind: Job
metadata:
  name: keryx-migrate
spec:
  backoffLimit: 8
  # A Job cannot be changed, so it goes away in time for the next release's.
  ttlSecondsAfterFinished: 120
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      # A Service named keryx-kafka would otherwise set KERYX_KAFKA_PORT, a Kafka option to keryx.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: keryx
          image: keryx
          args: [migrate]
          envFrom:
            - configMapRef: {name: keryx}
            - secretRef: {name: keryx}
            - secretRef: {name: keryx-migrate, optional: true}  # an owner's credentials
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
