# A control plane in the shape of HyperShift's, and its hosted cluster's agents.
apiVersion: apps/v1
kind: Deployment
metadata: {name: konnectivity-server, namespace: clusters-acme}
spec:
  replicas: 2
  selector: {matchLabels: {app: konnectivity-server}}
  template:
    metadata: {labels: {app: konnectivity-server}}
    spec:
      containers:
        - name: konnectivity-server
          image: registry.test/konnectivity:v1
          args: [--mode=http-connect, "--proxy-strategies=destHost,defaultRoute", --server-count=2,
            --server-cert=/tls/tls.crt, --server-key=/tls/tls.key, --server-ca-cert=/ca/ca.crt,
            --cluster-cert=/tls/tls.crt, --cluster-key=/tls/tls.key, --cluster-ca-cert=/ca/ca.crt]
          readinessProbe: {httpGet: {port: 8092, path: /healthz}, periodSeconds: 1}
          volumeMounts: [{name: tls, mountPath: /tls}, {name: ca, mountPath: /ca}]
      volumes: [{name: tls, secret: {secretName: konnectivity-server}}, {name: ca, configMap: {name: konnectivity-ca-bundle}}]
---
apiVersion: v1
kind: Service
metadata: {name: konnectivity-server-local, namespace: clusters-acme}
spec:
  clusterIP: 172.31.0.91
  selector: {app: konnectivity-server}
  ports: [{name: clients, port: 8090}, {name: agents, port: 8091}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: konnectivity-agent, namespace: kube-system}
spec:
  selector: {matchLabels: {app: konnectivity-agent}}
  template:
    metadata: {labels: {app: konnectivity-agent}}
    spec:
      hostNetwork: true
      dnsPolicy: Default
      containers:
        - name: konnectivity-agent
          image: registry.test/konnectivity:v1
          command: [/usr/bin/proxy-agent]
          args: [--ca-cert, /ca/ca.crt, --agent-cert, /tls/tls.crt, --agent-key, /tls/tls.key, --proxy-server-host, 172.31.0.91,
            --proxy-server-port, "8091", --agent-identifiers=default-route=true, --sync-interval, 200ms, --sync-interval-cap, 1s]
          env: [{name: HTTPS_PROXY, value: ""}, {name: NO_PROXY, value: ""}]
          volumeMounts: [{name: tls, mountPath: /tls}, {name: ca, mountPath: /ca}]
      volumes: [{name: tls, secret: {secretName: konnectivity-agent}}, {name: ca, configMap: {name: konnectivity-ca-bundle}}]
---
apiVersion: v1
kind: Service
metadata: {name: dns-default, namespace: openshift-dns}
spec: {clusterIP: 172.31.0.10, ports: [{port: 53}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: dns-default, namespace: openshift-dns, labels: {kubernetes.io/service-name: dns-default}}
addressType: IPv4
endpoints: [{addresses: [10.77.0.1]}]
ports: [{name: "", port: 53}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: oauth-openshift, namespace: clusters-acme}
spec:
  replicas: 2
  selector: {matchLabels: {app: oauth-openshift}}
  template:
    metadata: {labels: {app: oauth-openshift}}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 5
      securityContext: {runAsUser: 1001}
      containers:
        - name: oauth-openshift
          image: registry.test/standin:v1
          command: [/usr/bin/oauth-server]
          env: [{name: HTTPS_PROXY, value: "http://127.0.0.1:8092"}]
          readinessProbe: {httpGet: {port: 6443}, periodSeconds: 1}
        - &sidecar
          name: konnectivity-proxy-https
          image: registry.test/hypershift:v1
          command: [/usr/bin/control-plane-operator, konnectivity-https-proxy]
          args: [run, --serving-port=8092, --connect-directly-to-cloud-apis=true]
          env: [{name: KUBECONFIG, value: /etc/kubernetes/secrets/kubeconfig/kubeconfig}]
          resources: {requests: {cpu: 10m, memory: 30Mi}}
          securityContext: {readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: kubeconfig, mountPath: /etc/kubernetes/secrets/kubeconfig}
            - {name: konnectivity-proxy-cert, mountPath: /etc/konnectivity/proxy-client}
            - {name: konnectivity-proxy-ca, mountPath: /etc/konnectivity/proxy-ca}
        - <<: *sidecar
          name: konnectivity-proxy-socks5
          command: [/usr/bin/control-plane-operator, konnectivity-socks5-proxy]
          args: [run, --resolve-from-guest-cluster-dns=true, --resolve-from-management-cluster-dns=true]
      volumes:
        - {name: kubeconfig, secret: {secretName: service-network-admin-kubeconfig}}
        - {name: konnectivity-proxy-cert, secret: {secretName: konnectivity-client}}
        - {name: konnectivity-proxy-ca, configMap: {name: konnectivity-ca-bundle}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: oauth-openshift, namespace: clusters-acme}
# As in OpenShift 4.16, an unready pod may go only while the budget is met.
spec: {maxUnavailable: 1, selector: {matchLabels: {app: oauth-openshift}}}
---
apiVersion: v1
kind: Service
metadata: {name: oauth-openshift, namespace: clusters-acme}
spec: {clusterIP: 172.31.0.64, selector: {app: oauth-openshift}, ports: [{port: 6443}]}
