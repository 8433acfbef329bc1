# The webhook, with a certificate from cert-manager.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, certificate.yaml]
patches:
  - patch: |
      apiVersion: admissionregistration.k8s.io/v1
      kind: MutatingWebhookConfiguration
      metadata:
        name: kegress-inject
        annotations: {cert-manager.io/inject-ca-from: kegress/kegress-inject}
