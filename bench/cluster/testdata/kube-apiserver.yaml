# kube-apiserver as HyperShift has it, with the Konnectivity server in its pod. It shares the node's etcd, and so sees the same pods.
apiVersion: v1
kind: ConfigMap
metadata: {name: kas-egress-selector-config, namespace: clusters-acme}
data:
  config.yaml: |
    apiVersion: apiserver.k8s.io/v1beta1
    kind: EgressSelectorConfiguration
    egressSelections:
      - name: cluster
        connection:
          proxyProtocol: HTTPConnect
          transport:
            tcp:
              url: https://konnectivity-server-local:8090
              tlsConfig: {caBundle: /ca/ca.crt, clientCert: /client/tls.crt, clientKey: /client/tls.key}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kube-apiserver, namespace: clusters-acme}
spec:
  replicas: 2
  selector: {matchLabels: {app: kube-apiserver}}
  template:
    metadata: {labels: {app: kube-apiserver}}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: kube-apiserver
          image: registry.test/kube-apiserver:v1
          args: [--etcd-servers=http://10.77.0.1:2379, --endpoint-reconciler-type=none, --service-cluster-ip-range=172.31.0.0/16,
            --tls-cert-file=/api/tls.crt, --tls-private-key-file=/api/tls.key, --token-auth-file=/tokens/tokens, --authorization-mode=RBAC,
            --kubelet-client-certificate=/api/tls.crt, --kubelet-client-key=/api/tls.key, --kubelet-preferred-address-types=InternalIP,
            --service-account-issuer=https://cluster.test, --service-account-key-file=/api/tls.crt, --service-account-signing-key-file=/api/tls.key,
            --egress-selector-config-file=/egress/config.yaml, --shutdown-delay-duration=8s, --shutdown-send-retry-after,
            --feature-gates=SizeBasedListCostEstimate=false]
          readinessProbe: {httpGet: {scheme: HTTPS, port: 6443, path: /readyz}, periodSeconds: 1, timeoutSeconds: 5}
          volumeMounts:
            - {name: api, mountPath: /api}
            - {name: tokens, mountPath: /tokens}
            - {name: egress, mountPath: /egress}
            - {name: konnectivity-client, mountPath: /client}
            - {name: konnectivity-ca, mountPath: /ca}
        - name: konnectivity-server
          image: registry.test/konnectivity:v1
          args: [--mode=http-connect, "--proxy-strategies=destHost,defaultRoute", --server-count=2, --keepalive-time=30s, --frontend-keepalive-time=30s,
            --server-cert=/tls/tls.crt, --server-key=/tls/tls.key, --server-ca-cert=/ca/ca.crt,
            --cluster-cert=/tls/tls.crt, --cluster-key=/tls/tls.key, --cluster-ca-cert=/ca/ca.crt]
          # As HyperShift's, it ends as kube-apiserver begins to drain, and its probe is slow to notice a frozen one.
          lifecycle: {preStop: {sleep: {seconds: 8}}}
          readinessProbe: {httpGet: {port: 8092, path: /healthz}, periodSeconds: 1, failureThreshold: 60}
          volumeMounts: [{name: server-certs, mountPath: /tls}, {name: konnectivity-ca, mountPath: /ca}]
      volumes:
        - {name: api, secret: {secretName: kas-server-crt}}
        - {name: tokens, secret: {secretName: tokens}}
        - {name: egress, configMap: {name: kas-egress-selector-config}}
        - {name: konnectivity-client, secret: {secretName: konnectivity-client}}
        - {name: konnectivity-ca, configMap: {name: konnectivity-ca-bundle}}
        - {name: server-certs, secret: {secretName: konnectivity-server}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: kube-apiserver, namespace: clusters-acme}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: kube-apiserver}}}
---
apiVersion: v1
kind: Service
metadata: {name: kube-apiserver, namespace: clusters-acme}
spec: {clusterIP: 172.31.0.43, selector: {app: kube-apiserver}, ports: [{port: 6443}]}
---
apiVersion: v1
kind: Service
metadata: {name: konnectivity-server-local, namespace: clusters-acme}
spec:
  clusterIP: 172.31.0.91
  selector: {app: kube-apiserver}
  ports: [{name: clients, port: 8090}, {name: agents, port: 8091}]
---
# The control plane's own agent, for the Service openshift-apiserver.
apiVersion: apps/v1
kind: Deployment
metadata: {name: konnectivity-agent, namespace: clusters-acme}
spec:
  replicas: 2
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  selector: {matchLabels: {app: konnectivity-agent}}
  template:
    metadata: {labels: {app: konnectivity-agent}}
    spec:
      securityContext: {runAsUser: 1001}
      containers:
        - name: konnectivity-agent
          image: registry.test/konnectivity:v1
          command: [/usr/bin/proxy-agent]
          args: [--ca-cert, /ca/ca.crt, --agent-cert, /tls/tls.crt, --agent-key, /tls/tls.key, --proxy-server-host, 172.31.0.91,
            --agent-identifiers, ipv4=172.31.0.80, --sync-interval, 200ms, --sync-interval-cap, 1s]
          volumeMounts: [{name: tls, mountPath: /tls}, {name: ca, mountPath: /ca}]
      volumes: [{name: tls, secret: {secretName: konnectivity-client}}, {name: ca, configMap: {name: konnectivity-ca-bundle}}]
---
# A second worker's agent.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: second-agent, namespace: kube-system}
spec:
  selector: {matchLabels: {app: second-agent}}
  template:
    metadata: {labels: {app: second-agent}}
    spec:
      hostNetwork: true
      containers:
        - name: konnectivity-agent
          image: registry.test/konnectivity:v1
          command: [/usr/bin/proxy-agent]
          args: [--ca-cert, /ca/ca.crt, --agent-cert, /tls/tls.crt, --agent-key, /tls/tls.key, --proxy-server-host, 172.31.0.91,
            --agent-identifiers=default-route=true, --sync-interval, 200ms, --sync-interval-cap, 1s, --health-server-port=8193, --admin-server-port=8194]
          volumeMounts: [{name: tls, mountPath: /tls}, {name: ca, mountPath: /ca}]
      volumes: [{name: tls, secret: {secretName: konnectivity-agent}}, {name: ca, configMap: {name: konnectivity-ca-bundle}}]
---
# The tenant's pod.
apiVersion: v1
kind: Pod
metadata: {name: talker, namespace: default}
spec:
  containers:
    - name: counter
      image: registry.test/busybox:v1
      command: [sh, -c, "nc -ll -p 7000 -e cat & n=0; while :; do echo $((n += 1)); sleep 0.2; done"]
      volumeMounts: [{name: files, mountPath: /files}]
    - name: long
      image: registry.test/busybox:v1
      command: [sh, -c, "yes $(seq -s '' 1000 1249 | head -c 999) | head -n 40000; sleep 9999"]
  volumes: [{name: files, emptyDir: {}}]
