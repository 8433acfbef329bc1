# Scrapes every pod that deploy/sidecar or kegress-inject has given metrics, and the webhook. It needs the Prometheus Operator.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kegress
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions: [{key: kegress, operator: In, values: [sidecar, webhook]}]
  podMetricsEndpoints:
    # It picks its ports by relabeling. One that names a port is forwarded to the tenant's Prometheus by HyperShift, from 4.22.
    - interval: 30s
      relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_container_port_name], regex: kegress-metrics|kegress-second}
        - {action: replace, targetLabel: job, replacement: kegress}
        - {action: labeldrop, regex: container|endpoint}
      metricRelabelings:
        # Of the runtime's series, only those that show a leak or a restart.
        - action: keep
          sourceLabels: [__name__]
          regex: kegress_.*|go_goroutines|process_(cpu_seconds_total|open_fds|resident_memory_bytes|start_time_seconds)
        # A dial's stages keep their sum and count, and its total keeps its buckets.
        - action: drop
          sourceLabels: [__name__, stage]
          regex: kegress_dial_seconds_bucket;(dns|mtls|agent|connect|proxy)
