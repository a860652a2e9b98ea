apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -tool
labels:
  - pairs: {app.kubernetes.io/component: tool}
    includeSelectors: true
resources: [../../../autoscaled, network-policy.yaml]
patches:
  - target: {kind: ScaledObject}
    patch: |
      - {op: replace, path: /spec/triggers/0/metadata/query, value: "SELECT keryx.demand('tool')"}
  # A call that is cut off needs a person, so tools drain for longer. They get no model key.
  - target: {kind: Deployment}
    patch: |
      - {op: replace, path: /spec/template/spec/terminationGracePeriodSeconds, value: 130}
      - {op: replace, path: /spec/template/spec/containers/0/env/1/value, value: "120"}
      - {op: replace, path: /spec/template/spec/containers/0/envFrom/2/secretRef/name, value: keryx-tools}
