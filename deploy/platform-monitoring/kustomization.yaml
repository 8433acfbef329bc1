# For OpenShift's own Prometheus, which has the control planes when HyperShift runs with --platform-monitoring=All.
# Apply it once, and label the namespace kegress with openshift.io/cluster-monitoring=true.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../monitoring, rbac.yaml]
patches:
  - target: {group: monitoring.coreos.com}
    patch: "- {op: add, path: /metadata/namespace, value: kegress}"
  - target: {kind: PodMonitor}
    patch: "- {op: add, path: /spec/namespaceSelector, value: {any: true}}"
