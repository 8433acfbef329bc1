# For "kegress serve --config", between kube-apiserver and its Konnectivity server.
listen: [unix:///run/kegress/egress.sock]
konnectivity-mode: grpc
konnectivity-uds: /run/konnectivity/konnectivity-server.socket
# The cluster's DNS Service, by address, so that kegress needs no API server.
dns-server: [10.96.0.10]
https-proxy: http://proxy.corp.example:3128
proxy-credentials-file: /etc/kegress/proxy-credentials
# The API server asks for Services, pods and nodes by address. List all three networks,
# or webhooks, "kubectl logs" and "kubectl exec" go to the proxy.
no-proxy: [10.96.0.0/12, 10.244.0.0/16, 192.168.0.0/16, .corp.example]
