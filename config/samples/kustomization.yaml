apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crewmemory.yaml
  - memorytenant.yaml
