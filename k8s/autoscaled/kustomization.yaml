# A worker that KEDA scales.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../worker, scaled-object.yaml]
configurations: [names.yaml]
