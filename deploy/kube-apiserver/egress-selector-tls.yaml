# In place of egress-selector.yaml, where no socket can be shared. Add to kegress.yaml:
#
#   listen: [tls://127.0.0.1:8443]
#   listen-cert-path: /etc/kegress/server.crt
#   listen-key-path: /etc/kegress/server.key
#   listen-client-ca-path: /etc/kegress/ca.crt
#
# and remove its own "listen". server.crt must name the host of the URL below.
apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
  - name: cluster
    connection: &kegress
      proxyProtocol: HTTPConnect
      transport:
        tcp:
          url: https://127.0.0.1:8443
          tlsConfig:
            caBundle: /etc/kegress/ca.crt
            clientCert: /etc/kegress/client.crt
            clientKey: /etc/kegress/client.key
  # Webhooks that are given by a URL.
  - name: controlplane
    connection: *kegress
