apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../config/default
images:
  - {name: warm-operator, newName: localhost/warm-operator, newTag: dev}
patches:
  - target: {kind: Deployment, name: warm-operator}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/args/0
        value: --engine-image=localhost/warm-server:dev
