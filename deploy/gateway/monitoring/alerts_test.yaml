# For promtool, with the spec of prometheusrule.yaml as alerts.yaml.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'kegress_gateway_servers{instance="sound"}', values: 3x30}
      - {series: 'kegress_gateway_attached_servers{instance="sound"}', values: 3x20 2x2 3x8}
      - {series: 'kegress_gateway_dials_total{instance="sound",result="ok"}', values: 0+100x30}
      - {series: 'kegress_gateway_dials_total{instance="sound",result="canceled"}', values: 0+10x30}
      - {series: 'kegress_gateway_dials_total{instance="sound",result="refused"}', values: 0x10 1x20}
      - {series: 'kegress_gateway_servers{instance="cut-off"}', values: 3x30}
      - {series: 'kegress_gateway_attached_servers{instance="cut-off"}', values: 0x30}
      - {series: 'kegress_gateway_dials_total{instance="firewalled",result="timeout"}', values: 0+1x30}
      - {series: 'kegress_gateway_dials_total{instance="full",result="overloaded"}', values: 0+1x30}
      - {series: 'up{instance="down",job="kegress-gateway"}', values: 0x30}
    promql_expr_test:
      - eval_time: 30m
        expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="KegressGatewayDetached",instance="cut-off"}', value: 1}
          - {labels: '{alertname="KegressGatewayDialsFailing",instance="firewalled"}', value: 1}
          - {labels: '{alertname="KegressGatewayFull",instance="full"}', value: 1}
          - {labels: '{alertname="KegressGatewayDown",instance="down"}', value: 1}
