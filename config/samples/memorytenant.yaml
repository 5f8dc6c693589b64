apiVersion: crewmemory.dev/v1alpha1
kind: MemoryTenant
metadata:
  name: helpdesk
spec:
  crewMemoryRef: {name: support}
  secretName: helpdesk-crew
