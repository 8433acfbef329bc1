# The webhook without its certificate. Apply ../openshift or ../cert-manager.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kegress
resources: [namespace.yaml, priorityclass.yaml, rbac.yaml, deployment.yaml, service.yaml, webhook.yaml]
configurations: [images.yaml]
configMapGenerator:
  - name: kegress-inject
    files: [config.yaml]
images:
  - name: kegress
    newName: registry.example/kegress
    newTag: v0.1.0
