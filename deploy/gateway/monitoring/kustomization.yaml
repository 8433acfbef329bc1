# For a Prometheus in the hosted cluster. It needs the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources: [podmonitor.yaml, prometheusrule.yaml]
