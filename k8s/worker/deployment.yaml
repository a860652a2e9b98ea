apiVersion: apps/v1
kind: Deployment
metadata:
  name: keryx
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      terminationGracePeriodSeconds: 35  # KERYX_DRAIN_SECONDS, and 10 to hand back and exit
      automountServiceAccountToken: false
      # A Service named keryx-kafka would otherwise set KERYX_KAFKA_PORT, a Kafka option to keryx.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {}}  # the role's labels are added
      containers:
        - name: keryx
          image: keryx
          args: [worker, --role, $(ROLE)]
          env:
            - name: ROLE
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['app.kubernetes.io/component']"}
            - {name: KERYX_DRAIN_SECONDS, value: "25"}
          envFrom:
            - configMapRef: {name: keryx}
            - secretRef: {name: keryx}
            - secretRef: {name: keryx-model, optional: true}
          ports:
            - {name: status, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: status}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: status}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: status}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            # No CPU limit: a throttled worker can miss its lease.
            requests: {cpu: 250m, memory: 384Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
