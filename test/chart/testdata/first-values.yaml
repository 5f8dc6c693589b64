# The chart's first values, which are all that helm upgrade --reuse-values may find.
image:
  repository: warm-operator
  tag: ""
  pullPolicy: IfNotPresent
engine:
  image:
    repository: warm-server
    tag: ""
imagePullSecrets: []
resources:
  requests: {cpu: 50m, memory: 64Mi}
nodeSelector: {}
tolerations: []
