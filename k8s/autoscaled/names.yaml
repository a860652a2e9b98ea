# Tells kustomize that these fields name other resources, whose names it changes.
nameReference:
  - kind: Deployment
    fieldSpecs:
      - {kind: ScaledObject, path: spec/scaleTargetRef/name}
  - kind: TriggerAuthentication
    fieldSpecs:
      - {kind: ScaledObject, path: spec/triggers/authenticationRef/name}
