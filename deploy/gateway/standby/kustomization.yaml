# One more gateway, for a cluster whose nodes are all tainted. It serves only while the others cannot. Apply ..
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../attached]
nameSuffix: -standby
labels:
  - pairs: {app: kegress-gateway-standby}
    includeSelectors: true
patches:
  - target: {kind: Deployment}
    path: patch.yaml
