# The HTTP API and the console. It is no part of the base, since it cannot start without the Secret
# keryx-api, which holds KERYX_API_TOKEN.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -api
labels:
  - pairs: {app.kubernetes.io/name: keryx, app.kubernetes.io/component: api}
    includeSelectors: true
resources: [../worker, service.yaml]
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/replicas, value: 2}
      - {op: replace, path: /spec/template/spec/containers/0/args, value: [serve, --port, "8300", --host, 0.0.0.0]}
      - {op: replace, path: /spec/template/spec/containers/0/ports/0/containerPort, value: 8300}
      - {op: replace, path: /spec/template/metadata/annotations/prometheus.io~1port, value: "8300"}
      - {op: remove, path: /spec/template/spec/containers/0/env/0}
      - {op: replace, path: /spec/template/spec/containers/0/envFrom/2, value: {secretRef: {name: keryx-api}}}
      - {op: replace, path: /spec/template/spec/containers/0/resources/requests, value: {cpu: 100m, memory: 192Mi}}
