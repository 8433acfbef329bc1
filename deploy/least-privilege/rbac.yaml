# For the hosted cluster: all that kegress's kubeconfig needs. HyperShift gives its own sidecars the administrator's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kegress
rules:
  - {apiGroups: [""], resources: [services], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kegress
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kegress}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:kegress"}
