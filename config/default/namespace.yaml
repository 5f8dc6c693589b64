apiVersion: v1
kind: Namespace
metadata:
  name: warm-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
