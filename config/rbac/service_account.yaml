apiVersion: v1
kind: ServiceAccount
metadata:
  name: warm-operator
