# Copy this folder, and put in your own image and addresses.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: keryx
resources:
  - namespace.yaml
  - ../../base
  - ../../api
  - ../../gateway
  - files-claim.yaml  # this and its patch only if your agents have file tools
patches:
  - path: files-mount.yaml
images:
  - {name: keryx, newName: registry.example.com/agents, newTag: "1"}
configMapGenerator:
  - name: keryx
    behavior: merge
    literals:
      - KERYX_KAFKA=kafka-bootstrap.kafka:9092
      - KERYX_MODEL_URL=http://keryx-gateway:8400/v1
      - KERYX_MODEL=inner
      - OTEL_EXPORTER_OTLP_ENDPOINT=http://otel-collector.observability:4317
  - name: keryx-gateway
    files: [gateway.toml]
