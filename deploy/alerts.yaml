# increase() does not see a counter that is above 0 at its first scrape.
# "x > 0 unless x offset 10m" does.
groups:
  - name: kegress
    rules:
      - alert: KegressTunnelDown
        expr: |
          kegress_tunnel_up == 0 and on (instance, job) (
            increase(kegress_connections_total[10m]) > 0
              or (kegress_connections_total > 0 unless kegress_connections_total offset 10m))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Dials through Konnectivity reach no agent.
      - alert: KegressConnectionsFailing
        expr: |
          sum by (instance, job) (rate(kegress_connections_total{result!~"ok|canceled|denied"}[10m]))
            / sum by (instance, job) (rate(kegress_connections_total[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of connections fail. The result label and the log name the cause.
      - alert: KegressProxyRejectsCredentials
        expr: |
          increase(kegress_connections_total{result="proxy-407"}[10m]) > 0
            or (kegress_connections_total{result="proxy-407"} > 0 unless kegress_connections_total{result="proxy-407"} offset 10m)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An upstream proxy answers 407.
      - alert: KegressFallingBack
        expr: increase(kegress_fallbacks_total[10m]) > 0 or (kegress_fallbacks_total > 0 unless kegress_fallbacks_total offset 10m)
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Traffic meant for the tunnel leaves from the management cluster.
      - alert: KegressReloadFailing
        expr: kegress_last_reload_successful == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A certificate, credentials or config file is bad, and a restart would fail.
      - alert: KegressCertificateExpiring
        expr: kegress_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The tunnel's {{ $labels.certificate }} certificate expires within a week.
