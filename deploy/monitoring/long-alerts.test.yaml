# promtool test rules long-alerts.test.yaml
# Alerts that take days to fire, evaluated less often so that the test is quick.
rule_files: [alerts.yaml]
evaluation_interval: 1h
tests:
  - name: a node may wait for a weekly window
    interval: 1h
    input_series:
      - {series: 'stanchion_leader{instance="a", controller="maintenance"}', values: '1x200'}
      - {series: 'stanchion_maintenance_nodes{instance="a", state="Waiting"}', values: '2x200'}
    alert_rule_test:
      - {eval_time: 7d, alertname: StanchionMaintenanceOverdue}
      - eval_time: 8d1h
        alertname: StanchionMaintenanceOverdue
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Nodes have waited for a reboot or an upgrade for eight days. See stanchion maintenance status.}
