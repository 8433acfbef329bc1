apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kegress-gateway
spec:
  groups:
    - name: kegress-gateway
      rules:
        - alert: KegressGatewayDetached
          expr: kegress_gateway_attached_servers < kegress_gateway_servers
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The gateway cannot reach all of the control plane's Konnectivity servers. Its log says why.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#gateway
        - alert: KegressGatewayDialsFailing
          expr: |
            sum without (result) (increase(kegress_gateway_dials_total{result=~"unreachable|refused|no-such-host|timeout"}[10m])) > 2.5
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The gateway cannot reach something that the control plane asks for. Its log names the target.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#a-gateway-behind-a-firewall
        - alert: KegressGatewayFull
          expr: increase(kegress_gateway_dials_total{result="overloaded"}[10m]) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The gateway refuses streams, at its memory limit or --max-streams.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#gateway
        - alert: KegressGatewayDown
          expr: up{job="kegress-gateway"} == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The gateway cannot be scraped.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/troubleshooting.md#gateway
