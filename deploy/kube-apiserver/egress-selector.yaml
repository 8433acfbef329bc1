# For kube-apiserver's --egress-selector-config-file, with kegress in the same pod.
apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
  - name: cluster
    connection: &kegress
      proxyProtocol: HTTPConnect
      transport:
        uds:
          udsName: /run/kegress/egress.sock
  # Webhooks that are given by a URL.
  - name: controlplane
    connection: *kegress
