---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: warm-operator
rules:
- apiGroups:
  - ""
  resources:
  - persistentvolumeclaims
  verbs:
  - create
  - get
  - list
  - patch
  - watch
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - list
  - patch
  - watch
- apiGroups:
  - ""
  resources:
  - secrets
  - services
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - crewmemory.dev
  resources:
  - crewmemories
  - memorytenants
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - crewmemory.dev
  resources:
  - crewmemories/status
  - memorytenants/status
  verbs:
  - patch
