apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -keeper
labels:
  - pairs: {app.kubernetes.io/component: keeper}
    includeSelectors: true
resources: [../../../worker]
patches:
  # Two, so that one is always there to rescue and publish. They run none of the app's code.
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/replicas, value: 2}
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: KERYX_APP, value: ""}}
      - {op: remove, path: /spec/template/spec/containers/0/envFrom/2}
