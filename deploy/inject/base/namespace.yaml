apiVersion: v1
kind: Namespace
metadata:
  name: kegress
  labels: {pod-security.kubernetes.io/enforce: restricted}
