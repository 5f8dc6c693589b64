# Two replicas on PostgreSQL, with a backup every night. Apply it in another namespace than
# quickstart.yaml, whose names it shares. These Secrets must be there, and labelled:
#   kubectl create secret generic backup-s3 --from-literal AWS_ACCESS_KEY_ID=... --from-literal AWS_SECRET_ACCESS_KEY=...
#   kubectl label secret memory-db-app memory-db-ca backup-s3 crewmemory.dev/usable=true
apiVersion: crewmemory.dev/v1alpha1
kind: CrewMemory
metadata:
  name: research
spec:
  embedder: {provider: openai, model: text-embedding-3-large}
  replicas: 2
  storage:
    postgres:
      # CloudNativePG makes this for its Cluster memory-db, and memory-db-ca, which the pods verify it against.
      # See docs/guides/postgres.md for the settings of a safe failover.
      secretRef: {name: memory-db-app}
  backup:
    schedule: "0 3 * * *" # in UTC
    keep: 14
    s3:
      endpoint: https://s3.example.com
      bucket: crew-memory # it must exist
      secretRef: {name: backup-s3}
  resources:
    requests: {cpu: 500m, memory: 2Gi}
    limits: {memory: 2Gi}
---
apiVersion: crewmemory.dev/v1alpha1
kind: MemoryTenant
metadata:
  name: acme
spec:
  crewMemoryRef: {name: research}
  quota: {records: 100000, bytes: 2Gi}
