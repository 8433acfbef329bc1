# Made from deploy/controller-alerts/alerts.yaml by "make docs".
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kegress-controller
spec:
  groups:
    - name: kegress-controller
      rules:
        - alert: KegressRolloutHalted
          expr: max by (namespace) (kegress_rollout_halted) == 1
          for: 5m
          labels: {severity: warning, owner: platform}
          annotations:
            summary: No wave begins, since too many control planes have failed, or the settings cannot be read.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/rollouts.md#when-it-stops
        - alert: KegressControlPlanesStuck
          expr: sum by (namespace) (max by (namespace, state) (kegress_control_planes{state=~"failed|blocked"})) > 0
          for: 1h
          labels: {severity: warning, owner: platform}
          annotations:
            summary: Control planes were put back, or cannot be renewed. kegress-inject status --problems names them.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/rollouts.md#when-it-stops
        - alert: KegressFleetDrifting
          expr: max by (namespace) (max_over_time(kegress_control_planes{state=~"waiting|renewing"}[10m])) > 0
          for: 8d
          labels: {severity: warning, owner: platform}
          annotations:
            summary: For over a week, some control planes have not had the declared image and settings.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/rollouts.md#when-it-stops
        - alert: KegressControllerDown
          expr: absent(kegress_rollout_halted)
          for: 15m
          labels: {severity: warning, owner: platform}
          annotations:
            summary: The controller has no leader, so nothing follows what is declared, and its other alerts are silent.
            runbook_url: https://github.com/kegress/kegress/blob/main/docs/rollouts.md#when-it-stops
