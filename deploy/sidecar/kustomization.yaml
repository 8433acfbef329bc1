# Adds kegress to each Deployment as a native sidecar (Kubernetes 1.29 or later).
# It expects a ConfigMap "kegress" with config.yaml, and HyperShift's secrets.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: patch.yaml
    target:
      kind: Deployment
images:
  - name: kegress
    newName: registry.example/kegress
    newTag: v0.1.0
