apiVersion: apps/v1
kind: Deployment
metadata:
  name: kegress-gateway
spec:
  template:
    spec:
      serviceAccountName: kegress-gateway
      # The node's DNS, as the agents have, so that it needs nothing of the cluster's.
      dnsPolicy: Default
      containers:
        - name: kegress-gateway
          args:
            - gateway
            - --agent-daemonset=kube-system/konnectivity-agent
            - --ca-cert=/etc/kegress/ca/ca.crt
            - --agent-cert=/etc/kegress/identity/tls.crt
            - --agent-key=/etc/kegress/identity/tls.key
            - --admin-address=:8098
            - --drain-timeout=120s
