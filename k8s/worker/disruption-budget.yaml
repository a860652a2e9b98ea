apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: keryx
spec:
  maxUnavailable: 1
  # During a database outage no pod is ready, which must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {}}  # the role's labels are added
