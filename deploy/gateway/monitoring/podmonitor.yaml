apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kegress-gateway
spec:
  selector:
    matchLabels: {kegress: gateway}
  podMetricsEndpoints:
    - port: metrics
      interval: 30s
      relabelings:
        - {action: replace, targetLabel: job, replacement: kegress-gateway}
      metricRelabelings:
        - action: keep
          sourceLabels: [__name__]
          regex: kegress_.*|go_goroutines|process_(cpu_seconds_total|open_fds|resident_memory_bytes|start_time_seconds)
