# The webhook reads each namespace's own settings from its annotations.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kegress-inject
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kegress-inject
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kegress-inject
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kegress-inject}
subjects:
  - {kind: ServiceAccount, name: kegress-inject, namespace: kegress}
