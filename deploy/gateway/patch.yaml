apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: konnectivity-agent
spec:
  template:
    spec:
      containers:
        # Named so that it stays the first container, which kubectl picks.
        - name: konnectivity-agent
        - name: kegress-gateway
          image: kegress
          # For an agent on the host's network, as HyperShift's is: both ports stay on the node's loopback.
          # On the pod network, write --admin-address=:8098 and remove "host" from the probes.
          args: [gateway, --listen=127.0.0.1:8097, --admin-address=127.0.0.1:8098]
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 8098, path: /readyz}
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 8098, path: /healthz}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 30Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
