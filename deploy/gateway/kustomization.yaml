# Two gateways and a standby that attach to a hosted cluster's Konnectivity servers. Apply this in that cluster,
# and give its sidecars --gateway=attached.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# HyperShift keeps the agents, their certificate and its CA here.
namespace: kube-system
resources: [attached, standby, rbac.yaml]
images:
  - name: kegress
    newName: registry.example/kegress
    newTag: v0.1.0
