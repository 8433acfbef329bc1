# Enrols every hosted control plane, new ones included, but for those with the label kegress-inject=disabled.
# List it under "components", beside ../openshift or ../cert-manager under "resources".
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: MutatingWebhookConfiguration, name: kegress-inject}
    patch: |
      - op: replace
        path: /webhooks/0/namespaceSelector
        value:
          matchLabels: {hypershift.openshift.io/hosted-control-plane: "true"}
          matchExpressions: [{key: kegress-inject, operator: NotIn, values: [disabled, rolled-back]}]
