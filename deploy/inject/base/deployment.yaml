apiVersion: apps/v1
kind: Deployment
metadata:
  name: kegress-inject
spec:
  replicas: 2
  selector:
    matchLabels: {app: kegress-inject}
  template:
    metadata:
      labels: {app: kegress-inject, kegress: webhook}
    spec:
      serviceAccountName: kegress-inject
      priorityClassName: kegress-inject
      # It may run wherever control planes do, but on the nodes that are kept for one of them.
      tolerations:
        - {key: hypershift.openshift.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: node-role.kubernetes.io/infra, operator: Exists, effect: NoSchedule}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: kegress-inject}
      containers:
        - name: kegress-inject
          # It is the image that is injected, so a wrong name or tag stops the webhook and no control plane.
          image: kegress
          command: [/usr/bin/kegress-inject]
          args: [serve, --image=$(IMAGE), --config=/etc/kegress/config/config.yaml]
          env:
            - {name: IMAGE, value: kegress}
          ports:
            - {name: https, containerPort: 8443}
            - {name: kegress-metrics, containerPort: 8091}
          readinessProbe:
            httpGet: {path: /readyz, port: kegress-metrics}
          livenessProbe:
            httpGet: {path: /healthz, port: kegress-metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 30Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/kegress/config, readOnly: true}
            - {name: tls, mountPath: /etc/kegress/tls, readOnly: true}
      volumes:
        - {name: config, configMap: {name: kegress-inject}}
        - {name: tls, secret: {secretName: kegress-inject-tls}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kegress-inject
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: kegress-inject}
