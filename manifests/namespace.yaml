apiVersion: v1
kind: Namespace
metadata:
  name: sla-planner
  labels:
    pod-security.kubernetes.io/enforce: restricted
