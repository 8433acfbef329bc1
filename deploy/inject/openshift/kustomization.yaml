# The webhook, with a certificate from OpenShift's service CA.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - patch: |
      apiVersion: v1
      kind: Service
      metadata:
        name: kegress-inject
        annotations: {service.beta.openshift.io/serving-cert-secret-name: kegress-inject-tls}
  - patch: |
      apiVersion: admissionregistration.k8s.io/v1
      kind: MutatingWebhookConfiguration
      metadata:
        name: kegress-inject
        annotations: {service.beta.openshift.io/inject-cabundle: "true"}
