# For "kegress serve --config", between kube-apiserver and its Konnectivity server.
listen: [unix:///run/kegress/egress.sock]
konnectivity-mode: grpc
konnectivity-uds: /run/konnectivity/konnectivity-server.socket
# The reader of "kubectl logs" may pause for any time, as it may without kegress.
stall-timeout: 0s
# The cluster's DNS Service, by address, so that kegress needs no API server.
dns-server: [10.96.0.10]
https-proxy: http://proxy.corp.example:3128
proxy-credentials-file: /etc/kegress/proxy-credentials
# The API server asks for Services and pods by address, and for nodes by address or name. List all three
# networks and the kubelet's port, or webhooks, "kubectl logs" and "kubectl exec" go to the proxy.
no-proxy: [10.96.0.0/12, 10.244.0.0/16, 192.168.0.0/16, "*:10250", .corp.example]
# The platform's own authentication, authorization and audit webhooks come here too, and must not go to the customer.
rule:
  - .management.example=direct
