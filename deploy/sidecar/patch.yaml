apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels: {kegress: sidecar} # for deploy/monitoring's PodMonitor
    spec:
      initContainers:
        - name: kegress
          image: kegress
          restartPolicy: Always
          args: [serve]
          env:
            # As a variable, so that "kubectl exec ... kegress explain" sees it too.
            - {name: KEGRESS_CONFIG, value: /etc/kegress/config.yaml}
            # The pod network gets probes and metrics. /config and /connections need "kubectl port-forward".
            - {name: KEGRESS_METRICS_ADDRESS, value: ":8091"}
            - {name: KEGRESS_ADMIN_ADDRESS, value: "127.0.0.1:8099"}
            # A native sidecar is stopped after the application.
            - {name: KEGRESS_SHUTDOWN_DELAY, value: 0s}
            - {name: KUBECONFIG, value: /etc/kubernetes/secrets/kubeconfig/kubeconfig}
          ports:
            - {name: kegress-metrics, containerPort: 8091}
          startupProbe:
            httpGet: {path: /readyz, port: kegress-metrics}
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /readyz, port: kegress-metrics}
          livenessProbe:
            httpGet: {path: /healthz, port: kegress-metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 30Mi}
            limits: {memory: 800Mi} # 1,000 streams; docs/limits.md has the formula
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: kegress, mountPath: /etc/kegress}
            - {name: kegress-kubeconfig, mountPath: /etc/kubernetes/secrets/kubeconfig}
            - {name: kegress-client, mountPath: /etc/konnectivity/proxy-client}
            - {name: kegress-ca, mountPath: /etc/konnectivity/proxy-ca}
      # Under names of their own: one that the application has too would be replaced for it.
      volumes:
        - {name: kegress, configMap: {name: kegress}}
        # The one that HyperShift's sidecars have. deploy/least-privilege shows what would do.
        - {name: kegress-kubeconfig, secret: {secretName: service-network-admin-kubeconfig}}
        - {name: kegress-client, secret: {secretName: konnectivity-client}}
        - {name: kegress-ca, configMap: {name: konnectivity-ca-bundle}}
