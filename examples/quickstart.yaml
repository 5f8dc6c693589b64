apiVersion: crewmemory.dev/v1alpha1
kind: CrewMemory
metadata:
  name: research
spec:
  # The length of the example crew's vectors. For CrewAI's default embedder, put this instead:
  #   embedder: {provider: openai, model: text-embedding-3-large}
  inputDim: 384
  maxTopK: 100
---
apiVersion: crewmemory.dev/v1alpha1
kind: MemoryTenant
metadata:
  name: acme # its key and address go in the Secret acme-memory
spec:
  crewMemoryRef: {name: research}
