apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -evaluator
labels:
  - pairs: {app.kubernetes.io/component: evaluator}
    includeSelectors: true
resources: [../../../autoscaled]
patches:
  - target: {kind: ScaledObject}
    patch: |
      - {op: replace, path: /spec/triggers/0/metadata/query, value: "SELECT keryx.demand('evaluator')"}
