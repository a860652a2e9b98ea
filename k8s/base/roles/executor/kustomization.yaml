apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -executor
labels:
  - pairs: {app.kubernetes.io/component: executor}
    includeSelectors: true
resources: [../../../autoscaled]
patches:
  - target: {kind: ScaledObject}
    patch: |
      - {op: replace, path: /spec/triggers/0/metadata/query, value: "SELECT keryx.demand('executor')"}
