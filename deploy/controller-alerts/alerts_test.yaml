rule_files: [alerts.yaml]
evaluation_interval: 5m
tests:
  - name: a rollout that takes six days raises nothing
    interval: 5m
    input_series:
      - {series: 'kegress_control_planes{namespace="kegress", pod="a", state="waiting"}', values: 9x1728 0x700}
      - {series: 'kegress_rollout_halted{namespace="kegress", pod="a"}', values: 0x2428}
    promql_expr_test:
      - {expr: "count_over_time(ALERTS{alertstate='firing'}[9d])", eval_time: 8d6h, exp_samples: []}
  - name: drift lasts through a change of leader
    interval: 5m
    input_series:
      - {series: 'kegress_control_planes{namespace="kegress", pod="a", state="waiting"}', values: 1x1000 stale}
      - {series: 'kegress_control_planes{namespace="kegress", pod="b", state="waiting"}', values: _x1002 1x1400}
      - {series: 'kegress_rollout_halted{namespace="kegress", pod="b"}', values: 0x2428}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 8d1h
        exp_samples: [{labels: '{alertname="KegressFleetDrifting"}', value: 1}]
  - name: a failure halts the fleet, and then the controller goes
    interval: 5m
    input_series:
      - {series: 'kegress_control_planes{namespace="kegress", pod="a", state="failed"}', values: 1x20 stale}
      - {series: 'kegress_rollout_halted{namespace="kegress", pod="a"}', values: 1x20 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="KegressRolloutHalted"}', value: 1}
          - {labels: '{alertname="KegressControlPlanesStuck"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 130m
        exp_samples: [{labels: '{alertname="KegressControllerDown"}', value: 1}]
