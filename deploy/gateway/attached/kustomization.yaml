# The Deployment that attaches to the servers. Apply ..
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - path: patch.yaml
