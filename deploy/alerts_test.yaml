# promtool test rules deploy/alerts_test.yaml
#
# Each test lists all that fires, just before and just after an alert's time is up.
rule_files: [alerts.yaml]
tests:
  - name: no agent
    interval: 1m
    input_series:
      # Another namespace's copy of the rules.
      - {series: 'kegress:hop:info{namespace="other",hop="konnectivity",owner="platform",section="konnectivity"}', values: 1x60}
      - {series: 'kegress_tunnel_up{instance="failing"}', values: _x20 0x40}
      - {series: 'kegress_connections_total{instance="failing",result="no-agent"}', values: _x20 1x7 2x7 3x7}
      - {series: 'kegress_failures_total{instance="failing",hop="konnectivity",cause="no-agent"}', values: _x20 1x7 2x7 3x7}
      - {series: 'kegress_gateway_misses_total{instance="failing"}', values: _x20 1x7 2x7 3x7}
      # Its last dial failed long ago, and nobody has asked since.
      - {series: 'kegress_tunnel_up{instance="idle"}', values: 0x60}
      - {series: 'kegress_connections_total{instance="idle",result="no-agent"}', values: 1x60}
      - {series: 'kegress_failures_total{instance="idle",hop="konnectivity",cause="no-agent"}', values: 1x60}
    promql_expr_test:
      - {eval_time: 29m, expr: &firing 'count by (alertname, instance, owner, hop) (ALERTS{alertstate="firing"})', exp_samples: []}
      - eval_time: 34m
        expr: *firing
        exp_samples:
          - &tunnel {labels: '{alertname="KegressTunnelDown",instance="failing",owner="platform"}', value: 1}
      - {eval_time: 30m, expr: *firing, exp_samples: [*tunnel]}
      - eval_time: 35m
        expr: *firing
        exp_samples:
          - *tunnel
          - {labels: '{alertname="KegressConnectionsFailing",instance="failing",owner="platform",hop="konnectivity"}', value: 1}

  - name: shares of failures
    interval: 1m
    input_series:
      - {series: 'kegress_connections_total{instance="sound"}', values: 0+100x30}
      - {series: 'kegress_failures_total{instance="sound",hop="target",cause="refused"}', values: 0+20x30}
      - {series: 'kegress_failures_total{instance="sound",hop="client",cause="canceled"}', values: 0+30x30}
      - {series: 'kegress_failures_total{instance="sound",hop="kegress",cause="denied"}', values: 0+30x30}
      - {series: 'kegress_connections_total{instance="mixed"}', values: 0+100x30}
      - {series: 'kegress_failures_total{instance="mixed",hop="dns",cause="timeout"}', values: 0+15x30}
      - {series: 'kegress_failures_total{instance="mixed",hop="mgmt-proxy",cause="refused"}', values: 0+15x30}
      - {series: 'kegress_failures_total{instance="mixed",hop="target",cause="refused"}', values: 0+1x30}
    promql_expr_test:
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="KegressConnectionsFailing",instance="mixed",owner="customer",hop="dns"}', value: 1}
          - {labels: '{alertname="KegressConnectionsFailing",instance="mixed",owner="platform",hop="mgmt-proxy"}', value: 1}

  - name: the first 407 or lost record fires, whether or not its series was scraped at zero
    interval: 1m
    input_series:
      - {series: 'kegress_connections_total{instance="from-zero",route="tunnel-proxy",result="proxy-407"}', values: 0x19 1x40}
      - {series: 'kegress_connections_total{instance="born-at-one",route="tunnel-proxy",result="proxy-407"}', values: _x20 1x40}
      - {series: 'kegress_connections_total{instance="born-at-one",route="mgmt-proxy",result="proxy-407"}', values: _x20 1x40}
      - {series: 'kegress_connections_total{instance="never",route="tunnel-proxy",result="proxy-407"}', values: _x20 0x40}
      - {series: 'kegress_log_records_dropped_total{instance="born-at-one"}', values: _x20 1x40}
      - {series: 'kegress_log_records_dropped_total{instance="never"}', values: _x20 0x40}
    promql_expr_test:
      - {eval_time: 24m, expr: *firing, exp_samples: []}
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="KegressProxyRejectsCredentials",instance="from-zero",owner="customer"}', value: 1}
          - {labels: '{alertname="KegressProxyRejectsCredentials",instance="born-at-one",owner="customer"}', value: 1}
          - {labels: '{alertname="KegressProxyRejectsCredentials",instance="born-at-one",owner="platform"}', value: 1}
          - {labels: '{alertname="KegressLogRecordsDropped",instance="born-at-one",owner="platform"}', value: 1}
      - {eval_time: 35m, expr: *firing, exp_samples: []}

  - name: one refused stream
    interval: 1m
    input_series:
      - {series: 'kegress_failures_total{instance="full",hop="kegress",cause="overloaded"}', values: _x20 1x40}
      - {series: 'kegress_failures_total{instance="other",hop="agent",cause="overloaded"}', values: _x20 1x40}
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - eval_time: 21m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="KegressOverloaded",instance="full",owner="platform",hop="kegress"}', value: 1}
      - {eval_time: 35m, expr: *firing, exp_samples: []}

  - name: the monitor
    interval: 1m
    input_series:
      - {series: 'kegress_monitor_failing{instance="once",target="t",hop="target",cause="timeout"}', values: 1 stale}
      # Its cause changes, which must not restart the wait.
      - {series: 'kegress_monitor_failing{instance="down",target="t",hop="customer-proxy",cause="timeout"}', values: 1x2 stale}
      - {series: 'kegress_monitor_failing{instance="down",target="t",hop="customer-proxy",cause="refused"}', values: _x3 1x5 stale}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - {eval_time: 11m, expr: *firing, exp_samples: []}
    alert_rule_test:
      - eval_time: 5m
        alertname: KegressMonitorFailing
        exp_alerts:
          - exp_labels: {severity: warning, owner: customer, instance: down, target: t, hop: customer-proxy, section: customers-proxy}
            exp_annotations:
              summary: Probes of t fail at the hop customer-proxy.
              runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#customers-proxy
              monitor_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#monitor

  - name: the gateway and the fallback
    interval: 1m
    input_series:
      - {series: 'kegress_tunnel_up{instance="a"}', values: 1x40}
      - {series: 'kegress_gateway_misses_total{instance="a"}', values: 1x7 2x7 3x7 4x7}
      - {series: 'kegress_fallbacks_total{instance="a"}', values: 1x7 2x7 3x7 4x7}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - &gateway {labels: '{alertname="KegressGatewayBypassed",instance="a",owner="platform"}', value: 1}
      - {eval_time: 29m, expr: *firing, exp_samples: [*gateway]}
      - eval_time: 30m
        expr: *firing
        exp_samples: [*gateway, {labels: '{alertname="KegressFallingBack",instance="a",owner="platform"}', value: 1}]

  - name: raced dials
    interval: 1m
    input_series:
      - {series: 'kegress_raced_dials_total{instance="lost",winner="other"}', values: 0x10 1+1x20}
      - {series: 'kegress_raced_dials_total{instance="stray",winner="other"}', values: 0x10 1x10 2x10}
      - {series: 'kegress_raced_dials_total{instance="slow-target",winner="first"}', values: 0+50x30}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing, exp_samples: []}
      - eval_time: 16m
        expr: *firing
        exp_samples: [{labels: '{alertname="KegressAgentProbablyLost",instance="lost",owner="platform"}', value: 1}]

  - name: reloads and scrapes
    interval: 1m
    input_series:
      - {series: 'kegress_last_reload_successful{instance="a"}', values: 0x10}
      - {series: 'up{instance="a",job="kegress"}', values: 0x10}
      - {series: 'up{instance="b",job="other"}', values: 0x10}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="KegressReloadFailing",instance="a",owner="platform"}', value: 1}
          - {labels: '{alertname="KegressScrapeFailing",instance="a",owner="platform"}', value: 1}

  - name: certificates with six and eight days left
    interval: 1m
    input_series:
      - {series: 'kegress_certificate_expiry_timestamp_seconds{instance="six"}', values: 518400x60}
      - {series: 'kegress_certificate_expiry_timestamp_seconds{instance="eight"}', values: 691200x60}
      - {series: 'kegress_monitor_certificate_expiry_timestamp_seconds{instance="six"}', values: 518400x60}
      - {series: 'kegress_monitor_certificate_expiry_timestamp_seconds{instance="eight"}', values: 691200x60}
    promql_expr_test:
      - {eval_time: 59m, expr: *firing, exp_samples: []}
      - eval_time: 60m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="KegressCertificateExpiring",instance="six",owner="platform"}', value: 1}
          - {labels: '{alertname="KegressTargetCertificateExpiring",instance="six",owner="customer"}', value: 1}

  - name: old totals are no news after a gap in scrapes, but new failures are
    interval: 1m
    input_series:
      - {series: 'up{job="kegress",instance="a"}', values: 1x30 stale _x9 1x60}
      - {series: 'process_start_time_seconds{job="kegress",instance="a"}', values: 0x30 stale _x9 0x60}
      - {series: 'kegress_connections_total{job="kegress",instance="a",route="tunnel-proxy",result="proxy-407"}', values: 9x30 stale _x9 9x60}
      - {series: 'kegress_connections_total{job="kegress",instance="a",route="mgmt-proxy",result="proxy-407"}', values: 9x30 stale _x9 9x60}
      - {series: 'kegress_failures_total{job="kegress",instance="a",hop="kegress",cause="overloaded"}', values: 9x30 stale _x9 9x60}
      - {series: 'kegress_gateway_misses_total{job="kegress",instance="a"}', values: 9x30 stale _x9 9x60}
      - {series: 'kegress_fallbacks_total{job="kegress",instance="a"}', values: 9x30 stale _x9 9x60}
      - {series: 'kegress_log_records_dropped_total{job="kegress",instance="a"}', values: 9x30 stale _x9 9x60}
      - {series: 'kegress_failures_total{job="kegress",instance="a",route="direct",hop="kegress",cause="overloaded"}', values: _x70 1x30}
    promql_expr_test:
      - {eval_time: 42m, expr: ALERTS, exp_samples: []}
      - {eval_time: 49m, expr: ALERTS, exp_samples: []}
      - eval_time: 72m
        expr: *firing
        exp_samples: [{labels: '{alertname="KegressOverloaded",instance="a",owner="platform",hop="kegress"}', value: 1}]

  - name: the webhook
    interval: 1m
    input_series:
      - {series: 'kegress_inject_certificate_valid{instance="a"}', values: 1x4 0x10}
      - {series: 'kegress_inject_reviews_total{instance="a",result="injected"}', values: 0+5x15}
      - {series: 'kegress_inject_reviews_total{instance="a",result="puzzled"}', values: 0x9 1x5}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="KegressWebhookCertificateInvalid",instance="a",owner="platform"}', value: 1}
          - {labels: '{alertname="KegressPodsNotInjected",instance="a",owner="platform"}', value: 1}

  - name: a gateway that hides a fault
    interval: 1m
    input_series:
      - {series: 'kegress_gateway_detours_total{instance="firewalled"}', values: 0+1x30}
      - {series: 'kegress_gateway_detours_total{instance="once"}', values: 0x10 1x20}
      - {series: 'kegress_agent_up{instance="no-agent"}', values: 0x30}
      - {series: 'kegress_gateway_up{instance="no-agent"}', values: 1x30}
      - {series: 'kegress_agent_up{instance="no-workers"}', values: 0x30}
      - {series: 'kegress_gateway_up{instance="no-workers"}', values: 0x30}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 22m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="KegressGatewayCannotReachTarget",instance="firewalled",owner="platform",hop="gateway"}', value: 1}
          - {labels: '{alertname="KegressNoAgent",instance="no-agent",owner="platform"}', value: 1}
