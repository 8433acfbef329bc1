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
