apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -planner
labels:
  - pairs: {app.kubernetes.io/component: planner}
    includeSelectors: true
resources: [../../../autoscaled]
patches:
  - target: {kind: ScaledObject}
    patch: |
      - {op: replace, path: /spec/triggers/0/metadata/query, value: "SELECT keryx.demand('planner')"}
