apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: kegress-inject
webhooks:
  - name: kegress-inject.kegress.svc
    admissionReviewVersions: [v1]
    sideEffects: None
    # If it is down or slow, the pod starts with HyperShift's sidecars.
    failurePolicy: Ignore
    timeoutSeconds: 3
    namespaceSelector:
      matchLabels: {kegress-inject: enabled}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      # For "kube-apiserver: true": the Service kegress must stay while kube-apiserver dials it.
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [services]}
    clientConfig:
      service: {namespace: kegress, name: kegress-inject, path: /inject}
