# Turns on the controller, which brings each enrolled control plane to the declared image and settings.
# List it under "components", beside ../openshift or ../cert-manager under "resources".
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rbac.yaml]
patches:
  - target: {kind: Deployment, name: kegress-inject}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --controller}
      - {op: replace, path: /spec/template/spec/containers/0/resources/requests/memory, value: 64Mi}
