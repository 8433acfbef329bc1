# What the Deployments have in common. Apply .. or ../service.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml]
