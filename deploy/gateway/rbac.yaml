# The gateway reads the servers' address and the cluster's proxy from the agents' DaemonSet. The standby also reads whether the others run.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kegress-gateway
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kegress-gateway
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [konnectivity-agent], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [kegress-gateway], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kegress-gateway
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kegress-gateway}
subjects:
  - {kind: ServiceAccount, name: kegress-gateway, namespace: kube-system}
