# promtool test rules deploy/alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'kegress_tunnel_up{instance="failing",job="k"}', values: 0x60}
      - {series: 'kegress_connections_total{instance="failing",job="k",result="no-agent"}', values: 0+1x60}
      # Its last dial failed long ago, and nobody has asked since.
      - {series: 'kegress_tunnel_up{instance="idle",job="k"}', values: 0x60}
      - {series: 'kegress_connections_total{instance="idle",job="k",result="no-agent"}', values: 1x60}
      - {series: 'kegress_tunnel_up{instance="sound",job="k"}', values: 1x60}
      - {series: 'kegress_connections_total{instance="sound",job="k",result="ok"}', values: 0+9x60}
      - {series: 'kegress_connections_total{instance="sound",job="k",result="refused"}', values: 0+1x60}
    alert_rule_test:
      - eval_time: 30m
        alertname: KegressTunnelDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: failing, job: k}
            exp_annotations: {summary: Dials through Konnectivity reach no agent.}
      - eval_time: 30m
        alertname: KegressConnectionsFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: failing, job: k}
            exp_annotations: {summary: Over a quarter of connections fail. The result label and the log name the cause.}
  # The first 407 fires, whether or not its series was scraped at zero.
  - interval: 1m
    input_series:
      - {series: 'kegress_connections_total{instance="from-zero",result="proxy-407"}', values: 0x19 1x40}
      - {series: 'kegress_connections_total{instance="born-at-one",result="proxy-407"}', values: _x20 1x40}
      - {series: 'kegress_connections_total{instance="never",result="proxy-407"}', values: _x20 0x40}
    alert_rule_test:
      - eval_time: 26m
        alertname: KegressProxyRejectsCredentials
        exp_alerts:
          - exp_labels: {severity: warning, instance: from-zero, result: proxy-407}
            exp_annotations: {summary: An upstream proxy answers 407.}
          - exp_labels: {severity: warning, instance: born-at-one, result: proxy-407}
            exp_annotations: {summary: An upstream proxy answers 407.}
      - {eval_time: 35m, alertname: KegressProxyRejectsCredentials, exp_alerts: []}
  # A first failure counts towards the alerts that wait for more of them.
  - interval: 1m
    input_series:
      - {series: 'kegress_tunnel_up{instance="new",job="k"}', values: _x20 0x40}
      - {series: 'kegress_connections_total{instance="new",job="k",result="no-agent"}', values: _x20 1x7 2x30}
      - {series: 'kegress_fallbacks_total{instance="new",job="k"}', values: _x20 1x7 2x7 3x7 4x7}
    alert_rule_test:
      - eval_time: 31m
        alertname: KegressTunnelDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: new, job: k}
            exp_annotations: {summary: Dials through Konnectivity reach no agent.}
      - eval_time: 51m
        alertname: KegressFallingBack
        exp_alerts:
          - exp_labels: {severity: info, instance: new, job: k}
            exp_annotations: {summary: Traffic meant for the tunnel leaves from the management cluster.}
