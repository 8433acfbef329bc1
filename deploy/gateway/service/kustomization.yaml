# Two gateways behind a Service, for a server that takes no attached one. Apply this in the hosted cluster, and give its sidecars
#   --gateway=tls://kegress-gateway.kube-system.svc.cluster.local:8097 --gateway-name=konnectivity-agent
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources: [../base, service.yaml]
patches:
  - path: listening.yaml
images:
  - name: kegress
    newName: registry.example/kegress
    newTag: v0.1.0
