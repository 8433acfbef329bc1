# For a Prometheus that sees one namespace at a time, as OpenShift's for user workloads does:
#   kubectl apply -n NAMESPACE -k deploy/monitoring
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [podmonitor.yaml, prometheusrule.yaml]
patches:
  - target: {kind: PodMonitor}
    patch: "- {op: remove, path: /spec/namespaceSelector}"
