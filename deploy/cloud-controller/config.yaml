# A cloud controller initialises the nodes, so nothing that it calls can be behind their agents. Its cloud
# may have any name, as OpenStack's has. All of it leaves from here, by HTTP_PROXY, HTTPS_PROXY and NO_PROXY.
konnectivity-mode: none
connect-directly-to-cloud-apis: true
cloud-api-hosts: ["*"]
cloud-api-exclude: []
rule:
  # Its own API server, and for KubeVirt the management cluster's.
  - kube-apiserver, kubernetes, kubernetes.default, .svc, .cluster.local = direct
  # Metadata and pod identity. A proxy would answer with its own machine's.
  - 169.254.0.0/16, fd00:ec2::/32, 168.63.129.16, fd20:ce::254, fe80::a9fe:a9fe = direct
  - metadata, metadata.google.internal, metadata.goog, api.metadata.cloud.ibm.com, api.metadata.power-iaas.cloud.ibm.com = direct
direct-deny: [127.0.0.0/8, "::1", 0.0.0.0/8, "::"]
