# That Prometheus may otherwise look for pods only in the namespaces that give it a Role.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kegress-monitoring
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kegress-monitoring
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kegress-monitoring}
subjects:
  - {kind: ServiceAccount, name: prometheus-k8s, namespace: openshift-monitoring}
