apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: warm-operator-leader-election
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
