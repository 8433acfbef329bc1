# Two gateways for a hosted cluster. Apply this there, and give its sidecars
#   --gateway=tls://kegress-gateway.kube-system.svc.cluster.local:8097 --gateway-name=konnectivity-agent
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# HyperShift keeps the agents' certificate and its CA here.
namespace: kube-system
resources: [deployment.yaml, service.yaml, disruptionbudget.yaml]
images:
  - name: kegress
    newName: registry.example/kegress
    newTag: v0.1.0
