# Nightly fine-tuning. It is no part of the base, since it needs a GPU, the image's `train` target,
# and your suite in the ConfigMap keryx-nightly.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs: {app.kubernetes.io/name: keryx, app.kubernetes.io/component: nightly}
    includeTemplates: true
resources: [cron-job.yaml, adapters-claim.yaml]
