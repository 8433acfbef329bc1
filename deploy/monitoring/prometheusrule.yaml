# Made from deploy/alerts.yaml by "make docs".
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kegress
spec:
  groups:
    - name: kegress
      rules:
        - {record: "kegress:hop:info", expr: vector(1), labels: {hop: konnectivity, owner: platform, section: konnectivity}}
        - {record: "kegress:hop:info", expr: vector(1), labels: {hop: agent, owner: platform, section: agent}}
        - {record: "kegress:hop:info", expr: vector(1), labels: {hop: gateway, owner: platform, section: gateway}}
        - {record: "kegress:hop:info", expr: vector(1), labels: {hop: mgmt-proxy, owner: platform, section: management-proxy}}
        - {record: "kegress:hop:info", expr: vector(1), labels: {hop: local-dns, owner: platform, section: dns}}
        - {record: "kegress:hop:info", expr: vector(1), labels: {hop: kube-api, owner: platform, section: dns}}
        - {record: "kegress:hop:info", expr: vector(1), labels: {hop: kegress, owner: platform, section: kegress-itself}}
        - {record: "kegress:hop:info", expr: vector(1), labels: {hop: client, owner: platform, section: kegress-itself}}
        - {record: "kegress:hop:info", expr: vector(1), labels: {hop: customer-proxy, owner: customer, section: customers-proxy}}
        - {record: "kegress:hop:info", expr: vector(1), labels: {hop: dns, owner: customer, section: dns}}
        - {record: "kegress:hop:info", expr: vector(1), labels: {hop: target, owner: customer, section: target}}
        - record: kegress:unseen10m
          expr: time() - process_start_time_seconds{job="kegress"} > 600 unless on (job, instance) up offset 10m == 1
        - record: kegress:connections:increase10m
          expr: |
            sum without (route, class, result) (
              (kegress_connections_total unless kegress_connections_total offset 10m unless on (job, instance) kegress:unseen10m)
                or increase(kegress_connections_total[10m])) > 0
        - record: kegress:failures:increase10m
          expr: |
            sum without (route) (
              (kegress_failures_total{cause!~"canceled|denied"} unless kegress_failures_total offset 10m unless on (job, instance) kegress:unseen10m)
                or increase(kegress_failures_total{cause!~"canceled|denied"}[10m])) > 0
        - alert: KegressTunnelDown
          expr: kegress_tunnel_up == 0 and on (job, instance) kegress:connections:increase10m
          for: 10m
          labels: {severity: warning, owner: platform}
          annotations:
            summary: Dials through Konnectivity reach no agent.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#konnectivity
        - alert: KegressAgentProbablyLost
          expr: increase(kegress_raced_dials_total{winner="other"}[5m]) > 2.5
          for: 3m
          labels: {severity: warning, owner: platform}
          annotations:
            summary: Dials through Konnectivity go unanswered until they are made again. An agent's node is probably lost.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#agent
        - alert: KegressOverloaded
          expr: kegress:failures:increase10m{hop="kegress", cause="overloaded"}
          for: 1m
          labels: {severity: warning, owner: platform}
          annotations:
            summary: kegress refuses streams, for want of memory or descriptors or at one of its limits.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#kegress-itself
        - alert: KegressConnectionsFailing
          expr: |
            (
              sum without (cause) (kegress:failures:increase10m) / ignoring (hop) group_left kegress:connections:increase10m > 0.1
                and ignoring (hop)
              sum without (hop, cause) (kegress:failures:increase10m) / kegress:connections:increase10m > 0.25
            ) * on (hop) group_left (owner, section) max by (hop, owner, section) (kegress:hop:info)
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Over a quarter of connections fail, many of them at the hop {{ $labels.hop }}.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#{{ $labels.section }}
        - alert: KegressMonitorFailing
          expr: |
            max without (cause) (max_over_time(kegress_monitor_failing[2m]))
              * on (hop) group_left (owner, section) max by (hop, owner, section) (kegress:hop:info)
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Probes of {{ $labels.target }} fail at the hop {{ $labels.hop }}.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#{{ $labels.section }}
            monitor_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#monitor
        - alert: KegressProxyRejectsCredentials
          expr: |
            increase(kegress_connections_total{result="proxy-407", route!="mgmt-proxy"}[10m]) > 0
              or (kegress_connections_total{result="proxy-407", route!="mgmt-proxy"} > 0
                unless kegress_connections_total{result="proxy-407", route!="mgmt-proxy"} offset 10m unless on (job, instance) kegress:unseen10m)
          for: 5m
          labels: {severity: warning, owner: customer}
          annotations:
            summary: The customer's proxy answers 407.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#customers-proxy
        - alert: KegressProxyRejectsCredentials
          expr: |
            increase(kegress_connections_total{result="proxy-407", route="mgmt-proxy"}[10m]) > 0
              or (kegress_connections_total{result="proxy-407", route="mgmt-proxy"} > 0
                unless kegress_connections_total{result="proxy-407", route="mgmt-proxy"} offset 10m unless on (job, instance) kegress:unseen10m)
          for: 5m
          labels: {severity: warning, owner: platform}
          annotations:
            summary: The management cluster's proxy answers 407.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#management-proxy
        - alert: KegressGatewayBypassed
          expr: |
            (increase(kegress_gateway_misses_total[10m]) > 0
              or (kegress_gateway_misses_total > 0 unless kegress_gateway_misses_total offset 10m unless on (job, instance) kegress:unseen10m))
            unless kegress_tunnel_up == 0
          for: 15m
          labels: {severity: warning, owner: platform}
          annotations:
            summary: The gateway is gone or full, and streams use plain Konnectivity.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#gateway
        - alert: KegressGatewayCannotReachTarget
          expr: increase(kegress_gateway_detours_total[10m]) > 0
          for: 15m
          labels: {severity: warning, owner: platform, hop: gateway}
          annotations:
            summary: A gateway cannot reach a target that another way can. The sidecar's log names both.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#a-gateway-behind-a-firewall
        - alert: KegressNoAgent
          expr: kegress_agent_up == 0 and kegress_gateway_up == 1
          for: 10m
          labels: {severity: warning, owner: platform}
          annotations:
            summary: Logins work through the gateway, but exec, logs and webhooks have no Konnectivity agent.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#konnectivity
        - alert: KegressFallingBack
          expr: |
            increase(kegress_fallbacks_total[10m]) > 0
              or (kegress_fallbacks_total > 0 unless kegress_fallbacks_total offset 10m unless on (job, instance) kegress:unseen10m)
          for: 30m
          labels: {severity: info, owner: platform}
          annotations:
            summary: Traffic meant for the tunnel leaves from the management cluster.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#fallback
        - alert: KegressReloadFailing
          expr: kegress_last_reload_successful == 0
          for: 10m
          labels: {severity: warning, owner: platform}
          annotations:
            summary: A file is not in force. It is bad, or changes a setting that needs a restart.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#reload
        - alert: KegressCertificateExpiring
          expr: kegress_certificate_expiry_timestamp_seconds - time() < 7 * 86400
          for: 1h
          labels: {severity: warning, owner: platform}
          annotations:
            summary: The {{ $labels.certificate }} certificate expires within a week.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#certificates
        - alert: KegressTargetCertificateExpiring
          expr: kegress_monitor_certificate_expiry_timestamp_seconds - time() < 7 * 86400
          for: 1h
          labels: {severity: info, owner: customer}
          annotations:
            summary: The certificate of {{ $labels.target }} expires within a week.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#certificates
        - alert: KegressLogRecordsDropped
          expr: |
            increase(kegress_log_records_dropped_total[10m]) > 0
              or (kegress_log_records_dropped_total > 0 unless kegress_log_records_dropped_total offset 10m unless on (job, instance) kegress:unseen10m)
          for: 5m
          labels: {severity: info, owner: platform}
          annotations:
            summary: Standard error is not read fast enough, and log records are lost.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#kegress-itself
        - alert: KegressScrapeFailing
          expr: up{job="kegress"} == 0
          for: 10m
          labels: {severity: warning, owner: platform}
          annotations:
            summary: The sidecar or the webhook cannot be scraped, so its other alerts are silent.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#kegress-itself
        - alert: KegressWebhookCertificateInvalid
          expr: kegress_inject_certificate_valid == 0
          for: 5m
          labels: {severity: warning, owner: platform}
          annotations:
            summary: The webhook's certificate has expired, so new pods keep HyperShift's sidecars.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#certificates
        - alert: KegressPodsNotInjected
          expr: increase(kegress_inject_reviews_total{result=~"puzzled|unreadable"}[30m]) > 0
          labels: {severity: info, owner: platform}
          annotations:
            summary: The webhook has left pods with HyperShift's sidecars.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#the-webhook
