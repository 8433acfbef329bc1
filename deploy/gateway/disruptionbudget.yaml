apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kegress-gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: kegress-gateway}
