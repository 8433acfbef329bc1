apiVersion: apps/v1
kind: Deployment
metadata:
  name: cloud-controller-manager
spec:
  selector:
    matchLabels: {app: cloud-controller-manager}
  template:
    metadata:
      labels: {app: cloud-controller-manager}
    spec:
      initContainers:
        - name: kegress
          env:
            # The management cluster's proxy, if it has one.
            - {name: HTTP_PROXY, value: "http://proxy.management.example:3128"}
            - {name: HTTPS_PROXY, value: "http://proxy.management.example:3128"}
            # Its Service network, and private endpoints such as a Keystone.
            - {name: NO_PROXY, value: "172.30.0.0/16,.management.example"}
      containers:
        - name: cloud-controller-manager
          image: registry.example/cloud-controller-manager:v1
          env:
            - {name: HTTP_PROXY, value: "http://127.0.0.1:8090"}
            - {name: HTTPS_PROXY, value: "http://127.0.0.1:8090"}
            - {name: NO_PROXY, value: kube-apiserver}
