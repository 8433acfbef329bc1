apiVersion: apps/v1
kind: Deployment
metadata:
  name: oauth-openshift
spec:
  selector:
    matchLabels: {app: oauth-openshift}
  template:
    metadata:
      labels: {app: oauth-openshift}
    spec:
      containers:
        - name: oauth-openshift
          image: registry.example/oauth-server:v1
          env:
            - {name: HTTP_PROXY, value: "http://127.0.0.1:8092"}
            - {name: HTTPS_PROXY, value: "http://127.0.0.1:8092"}
            - {name: ALL_PROXY, value: "socks5://127.0.0.1:8090"} # LDAP
            - {name: NO_PROXY, value: kube-apiserver} # what is in the control plane's own namespace
