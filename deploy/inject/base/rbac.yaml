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
  # A namespace's own settings are in its annotations.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  # For "monitor: auto": a cluster's identity providers, and their CAs.
  - {apiGroups: [hypershift.openshift.io], resources: [hostedcontrolplanes], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
  # For "kube-apiserver: true": whether its proxy is ready, and the two addresses.
  - {apiGroups: [apps], resources: [deployments], resourceNames: [kegress], verbs: [get]}
  - {apiGroups: [""], resources: [services], resourceNames: [kegress, konnectivity-server-local], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kegress-inject
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kegress-inject}
subjects:
  - {kind: ServiceAccount, name: kegress-inject, namespace: kegress}
---
# A rollout keeps settings that may hold a password here, and not on each namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kegress-inject
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kegress-inject
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kegress-inject}
subjects:
  - {kind: ServiceAccount, name: kegress-inject, namespace: kegress}
