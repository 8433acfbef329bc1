apiVersion: apps/v1
kind: Deployment
metadata:
  name: kegress-gateway
spec:
  # With one worker, set 1: a second that cannot be placed would block that worker's drain.
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1} # two workers have no room for a third
  selector:
    matchLabels: {app: kegress-gateway}
  template:
    metadata:
      labels: {app: kegress-gateway}
    spec:
      automountServiceAccountToken: false
      priorityClassName: system-cluster-critical
      # The longest that the cluster autoscaler waits by default. A gateway exits with its last stream.
      terminationGracePeriodSeconds: 600
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: kegress-gateway}
      containers:
        - name: kegress-gateway
          image: kegress
          args:
            - gateway
            - --listen=tls://:8097
            - --listen-cert-path=/etc/kegress/identity/tls.crt
            - --listen-key-path=/etc/kegress/identity/tls.key
            - --listen-client-ca-path=/etc/kegress/ca/ca.crt
            # The same CA signs the agents' certificate, which every node has.
            - --listen-client-name=konnectivity-client
            - --admin-address=:8098
            - --drain-timeout=590s
          ports:
            - {name: gateway, containerPort: 8097}
            - {name: metrics, containerPort: 8098}
          readinessProbe:
            httpGet: {port: 8098, path: /readyz}
          livenessProbe:
            httpGet: {port: 8098, path: /healthz}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: identity, mountPath: /etc/kegress/identity, readOnly: true}
            - {name: ca, mountPath: /etc/kegress/ca, readOnly: true}
      volumes:
        - name: identity
          secret: {secretName: konnectivity-agent}
        - name: ca
          configMap: {name: konnectivity-ca-bundle}
