# A control plane that has no node, and no Konnectivity, yet. No SCC helps its pods to meet the standard "restricted".
apiVersion: v1
kind: Namespace
metadata:
  name: clusters-new
  labels: {hypershift.openshift.io/hosted-control-plane: "true", pod-security.kubernetes.io/enforce: restricted}
  annotations: {kegress-settings: "cloud-controllers: [aws, azure, gcp, openstack, powervs]"}
