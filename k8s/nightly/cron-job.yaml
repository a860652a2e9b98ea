apiVersion: batch/v1
kind: CronJob
metadata:
  name: keryx-nightly
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      # A new pod resumes the training. With these, the last try comes after a killed one's lease.
      backoffLimit: 4
      activeDeadlineSeconds: 28800
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 120  # to save a checkpoint, or to unload the candidate
          automountServiceAccountToken: false
          # A Service named keryx-kafka would otherwise set KERYX_KAFKA_PORT, a Kafka option to keryx.
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: keryx
              image: keryx-train
              args: [adapters, nightly, --suite, /etc/keryx/suite.jsonl, --folder, /adapters,
                     --max-minutes, "240", --json]
              env:
                - {name: HF_HOME, value: /adapters/.huggingface}
              envFrom:
                - configMapRef: {name: keryx}
                - secretRef: {name: keryx}
                - secretRef: {name: keryx-model, optional: true}
                - secretRef: {name: keryx-nightly, optional: true}  # HF_TOKEN, for a gated model
              resources:
                requests: {cpu: "2", memory: 16Gi}
                limits: {memory: 32Gi, nvidia.com/gpu: 1}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
                - {name: adapters, mountPath: /adapters}
                - {name: suite, mountPath: /etc/keryx, readOnly: true}
          volumes:
            - {name: tmp, emptyDir: {sizeLimit: 10Gi}}
            - {name: adapters, persistentVolumeClaim: {claimName: keryx-adapters}}
            - {name: suite, configMap: {name: keryx-nightly}}
