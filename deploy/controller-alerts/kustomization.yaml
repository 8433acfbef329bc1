# The controller's alerts, for the Prometheus Operator. Another Prometheus loads alerts.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kegress
resources: [prometheusrule.yaml]
