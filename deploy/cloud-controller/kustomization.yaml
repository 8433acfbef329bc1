apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
components:
  - ../sidecar
patches:
  - path: no-tunnel.yaml
configMapGenerator:
  - name: kegress
    files:
      - config.yaml
    options:
      # kegress reloads its routing, so a change need not restart the pod.
      disableNameSuffixHash: true
