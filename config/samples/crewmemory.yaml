apiVersion: crewmemory.dev/v1alpha1
kind: CrewMemory
metadata:
  name: support
spec:
  embedder: {provider: openai, model: text-embedding-3-large} # CrewAI's default; gives inputDim 3072
  maxTopK: 100
  storage:
    volume: {size: 10Gi}
  resources:
    requests: {cpu: 500m, memory: 1Gi}
