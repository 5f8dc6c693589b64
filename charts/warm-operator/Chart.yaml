apiVersion: v2
name: warm-operator
description: Durable, isolated memory for CrewAI crews
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
