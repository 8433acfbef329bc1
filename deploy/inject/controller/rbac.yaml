apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kegress-controller
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch, patch]}
  # It creates a pod to try an image, and deletes one whose sidecar is stuck.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  # To try logins. A WebSocket is a "get".
  - {apiGroups: [""], resources: [pods/exec, pods/portforward], verbs: [get, create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  # Not by name, which kustomize would take for the ConfigMap's, and give its hash.
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [get, list, watch]}
  # For "pod-monitor: true".
  - apiGroups: [monitoring.coreos.com, monitoring.rhobs]
    resources: [podmonitors, prometheusrules]
    resourceNames: [kegress]
    verbs: [get, list, watch, create, patch, delete]
  # For "kube-apiserver: true": its proxy, the Deployment that this is placed like, and the kubeconfig to try a node with.
  - {apiGroups: [apps], resources: [deployments], resourceNames: [kegress], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [services], resourceNames: [kegress], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [konnectivity-agent], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [localhost-kubeconfig], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kegress-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kegress-controller}
subjects:
  - {kind: ServiceAccount, name: kegress-inject, namespace: kegress}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kegress-controller
  namespace: kegress
rules:
  # What is declared.
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  # Settings that may hold a password.
  - {apiGroups: [""], resources: [secrets], verbs: [list, create, patch, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kegress-controller
  namespace: kegress
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kegress-controller}
subjects:
  - {kind: ServiceAccount, name: kegress-inject, namespace: kegress}
