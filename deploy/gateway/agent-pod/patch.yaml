apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: konnectivity-agent
spec:
  template:
    spec:
      terminationGracePeriodSeconds: 30
      containers:
        - name: konnectivity-agent
          # It is the only way to this gateway, so it must outlast the drain. This needs Kubernetes 1.30.
          lifecycle:
            preStop:
              sleep: {seconds: 23}
        - name: kegress-gateway
          image: kegress
          # Both ports stay on loopback, and the probes run inside, so this fits the host's network and the pod's.
          args: [gateway, --listen=127.0.0.1:8097, --admin-address=127.0.0.1:8098]
          readinessProbe:
            exec:
              command: [/usr/bin/kegress, ready, --admin-address=127.0.0.1:8098]
            timeoutSeconds: 5
          livenessProbe:
            exec:
              command: [/usr/bin/kegress, ready, --admin-address=127.0.0.1:8098]
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 30Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
