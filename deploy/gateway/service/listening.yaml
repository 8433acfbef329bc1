apiVersion: apps/v1
kind: Deployment
metadata:
  name: kegress-gateway
spec:
  template:
    spec:
      automountServiceAccountToken: false
      containers:
        - name: kegress-gateway
          args:
            - gateway
            - --listen=tls://:8097
            - --listen-cert-path=/etc/kegress/identity/tls.crt
            - --listen-key-path=/etc/kegress/identity/tls.key
            - --listen-client-ca-path=/etc/kegress/ca/ca.crt
            # The same CA signs the agents' certificate, which every node has.
            - --listen-client-name=konnectivity-client
            - --admin-address=:8098
            - --drain-timeout=120s
          ports:
            - {name: gateway, containerPort: 8097}
