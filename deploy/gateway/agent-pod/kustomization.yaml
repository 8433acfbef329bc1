# Adds "kegress gateway" to the DaemonSet of the Konnectivity agent, in the data plane.
# Sidecars use it when they are given --gateway=127.0.0.1:8097.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: patch.yaml
    target:
      kind: DaemonSet
      name: konnectivity-agent
images:
  - name: kegress
    newName: registry.example/kegress
    newTag: v0.1.0
