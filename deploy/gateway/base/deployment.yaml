apiVersion: apps/v1
kind: Deployment
metadata:
  name: kegress-gateway
spec:
  # No disruption budget and no required anti-affinity, so that a NodePool can scale to one node or none.
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: kegress-gateway}
  template:
    metadata:
      labels: {app: kegress-gateway, kegress: gateway}
      # Without this, the autoscaler leaves a node alone that has a pod of kube-system.
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "true"}
    spec:
      priorityClassName: system-cluster-critical
      # Beyond its --drain-timeout, which it needs in full if it carries one of kube-apiserver's watches.
      terminationGracePeriodSeconds: 130
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: kegress-gateway}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: kegress-gateway
          image: kegress
          ports:
            - {name: metrics, containerPort: 8098}
          readinessProbe:
            httpGet: {port: 8098, path: /readyz}
          livenessProbe:
            httpGet: {port: 8098, path: /healthz}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 2Gi} # 4,000 streams; docs/limits.md has the formula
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
