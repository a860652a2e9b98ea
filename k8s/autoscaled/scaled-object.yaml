apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: keryx
spec:
  scaleTargetRef: {name: keryx}
  minReplicaCount: 1
  maxReplicaCount: 12  # KERYX_PARTITIONS: a further worker would get no events
  pollingInterval: 15
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 300
          policies:
            - {type: Pods, value: 1, periodSeconds: 60}
  triggers:
    - type: postgresql
      authenticationRef: {name: keryx}
      metadata:
        query: SELECT keryx.demand('ROLE')  # ready and running steps
        targetQueryValue: "80"  # of KERYX_CONCURRENCY, so that there is room while a pod starts
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: keryx
spec:
  secretTargetRef:
    - {parameter: connection, name: keryx, key: KERYX_DATABASE_URL}
