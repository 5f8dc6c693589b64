# The operator's image. An empty tag means the chart's appVersion.
image:
  repository: warm-operator
  tag: ""
  pullPolicy: IfNotPresent

# The image of a new CrewMemory that names none. Changing it restarts no engine.
engine:
  image:
    repository: warm-server
    tag: ""

# These apply to the operator's pod.
imagePullSecrets: []
resources:
  requests: {cpu: 50m, memory: 64Mi}
nodeSelector: {}
tolerations: []
