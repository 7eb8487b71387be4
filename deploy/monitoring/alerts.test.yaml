# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a hand-over is quiet, and one controller's leader does not stand for another's
    interval: 1m
    input_series:
      - {series: 'stanchion_leader{instance="a", controller="etcd"}', values: '1 0x10'}
      - {series: 'stanchion_leader{instance="b", controller="etcd"}', values: '0 0 1x9'}
      - {series: 'stanchion_leader{instance="a", controller="fip"}', values: '0x11'}
      - {series: 'stanchion_job_ready{instance="a", controller="etcd"}', values: '0 1x10'}
      - {series: 'stanchion_job_ready{instance="a", controller="fip"}', values: '0x11'}
    alert_rule_test:
      - {eval_time: 1m, alertname: StanchionNoLeader}
      - eval_time: 5m
        alertname: StanchionNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, controller: fip}
            exp_annotations: {summary: No replica of fip leads. See /readyz.}
      - eval_time: 11m
        alertname: StanchionControllerNotReady
        exp_alerts:
          - exp_labels: {severity: warning, controller: fip, instance: a}
            exp_annotations: {summary: The fip controller on a is not ready. See /readyz.}
      - {eval_time: 11m, alertname: StanchionAbsent}
      - eval_time: 25m
        alertname: StanchionAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No Stanchion controller is being scraped.}

  - name: panics, even on a first turn, and writes that mostly fail
    interval: 1m
    input_series:
      - {series: 'stanchion_panics_total{queue="etcd"}', values: '0x18 1x30'}
      - {series: 'stanchion_panics_total{queue="fed/dns"}', values: '_x19 1x30'}
      - {series: 'stanchion_panics_total{queue="etcd-backup"}', values: '0x50'}
      - {series: 'stanchion_writes_total{target="east", result="failed"}', values: '0+9x30'}
      - {series: 'stanchion_writes_total{target="east", result="ok"}', values: '0+1x30'}
      - {series: 'stanchion_writes_total{target="west", result="failed"}', values: '0+1x30'}
      - {series: 'stanchion_writes_total{target="west", result="ok"}', values: '0+9x30'}
    alert_rule_test:
      - eval_time: 20m
        alertname: StanchionPanics
        exp_alerts:
          - exp_labels: {severity: warning, queue: etcd}
            exp_annotations: {summary: Work on an object in etcd panicked. The log names it.}
          - exp_labels: {severity: warning, queue: fed/dns}
            exp_annotations: {summary: Work on an object in fed/dns panicked. The log names it.}
      - {eval_time: 45m, alertname: StanchionPanics}
      - eval_time: 20m
        alertname: StanchionWritesFailing
        exp_alerts:
          - exp_labels: {severity: warning, target: east}
            exp_annotations: {summary: Most writes to east fail.}

  - name: etcd's trouble counts across changes of reason, but not work in progress or a former leader's word
    interval: 1m
    input_series:
      - {series: 'stanchion_leader{instance="a", controller="etcd"}', values: '1x20'}
      - {series: 'stanchion_leader{instance="b", controller="etcd"}', values: '0x20'}
      - {series: 'stanchion_etcd_state{instance="a", kind="EtcdCluster", name="lost", reason="QuorumLost"}', values: '1x20'}
      - {series: 'stanchion_etcd_state{instance="b", kind="EtcdCluster", name="past", reason="QuorumLost"}', values: '1x20'}
      - {series: 'stanchion_etcd_state{instance="a", kind="EtcdCluster", name="busy", reason="AddingMember"}', values: '1x20'}
      - {series: 'stanchion_etcd_state{instance="a", kind="EtcdCluster", name="ill", reason="MemberDown"}', values: '1x5 stale'}
      - {series: 'stanchion_etcd_state{instance="a", kind="EtcdCluster", name="ill", reason="NoRoom"}', values: '_x6 1x14'}
    alert_rule_test:
      - eval_time: 12m
        alertname: StanchionEtcdUnavailable
        exp_alerts:
          - exp_labels: {severity: critical, kind: EtcdCluster, name: lost}
            exp_annotations: {summary: "etcd cluster lost has lost its quorum or its data, or has an alarm."}
      - eval_time: 12m
        alertname: StanchionEtcdTrouble
        exp_alerts:
          - exp_labels: {severity: warning, kind: EtcdCluster, name: ill}
            exp_annotations: {summary: EtcdCluster ill needs a person. See its Ready condition.}

  - name: a backup that stays behind, one that catches up, and a replica that no longer leads
    interval: 1m
    input_series:
      - {series: 'stanchion_etcd_backup_lag_seconds{name="stuck", instance="a"}', values: '2+60x10'}
      - {series: 'stanchion_etcd_backup_lag_seconds{name="brief", instance="a"}', values: '2 62 122 2x8'}
      - {series: 'stanchion_etcd_backup_lag_seconds{name="brief", instance="b"}', values: '90x10'}
    alert_rule_test:
      - {eval_time: 4m, alertname: StanchionEtcdBackupBehind}
      - eval_time: 10m
        alertname: StanchionEtcdBackupBehind
        exp_alerts:
          - exp_labels: {severity: warning, name: stuck}
            exp_annotations: {summary: "The continuous backup stuck is behind, so a disaster would lose recent writes."}

  - name: an old backup beside a new one is no cause
    interval: 1h
    input_series:
      - {series: 'stanchion_etcd_last_backup_timestamp_seconds{namespace="kept", name="once"}', values: '0x26'}
      - {series: 'stanchion_etcd_last_backup_timestamp_seconds{namespace="kept", name="hourly"}', values: '0+3600x26'}
      - {series: 'stanchion_etcd_last_backup_timestamp_seconds{namespace="stalled", name="hourly"}', values: '0x26'}
    alert_rule_test:
      - {eval_time: 24h, alertname: StanchionEtcdBackupOld}
      - eval_time: 26h
        alertname: StanchionEtcdBackupOld
        exp_alerts:
          - exp_labels: {severity: warning, namespace: stalled}
            exp_annotations: {summary: The newest etcd backup in stalled is more than 25 hours old.}

  - name: an address that is down, one that cannot leave, and a failover that worked
    interval: 1m
    input_series:
      - {series: 'stanchion_fip_address{address="192.0.2.1", health="ServerOff"}', values: '1x20'}
      - {series: 'stanchion_fip_address{address="192.0.2.2", health="NodeLeaving"}', values: '1x20'}
      - {series: 'stanchion_fip_address{address="192.0.2.3", health="ProbeFailed"}', values: '_ 1 stale'}
      - {series: 'stanchion_fip_address{address="192.0.2.3", health="Healthy"}', values: '1 stale 1x18'}
      - {series: 'stanchion_fip_moves_total{reason="NodeLeaving"}', values: '0+5x20'}
      - {series: 'stanchion_fip_moves_total{reason="ProbeFailed"}', values: '1x9 1+1x10'}
    alert_rule_test:
      - eval_time: 2m
        alertname: StanchionAddressDown
        exp_alerts:
          - exp_labels: {severity: critical, address: 192.0.2.1}
            exp_annotations: {summary: 192.0.2.1 reaches no healthy node. See stanchion fip status.}
      - eval_time: 16m
        alertname: StanchionAddressAtRisk
        exp_alerts:
          - exp_labels: {severity: warning, address: 192.0.2.2}
            exp_annotations: {summary: "192.0.2.2 cannot move, or cannot be checked. See stanchion fip status."}
      - {eval_time: 9m, alertname: StanchionAddressesFlapping}
      - eval_time: 20m
        alertname: StanchionAddressesFlapping
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Addresses keep moving off failed nodes.}

  - name: an address that does not answer, one that is not known to, and a spare one
    interval: 1m
    input_series:
      - {series: 'stanchion_fip_address{address="192.0.2.1", health="Unanswered"}', values: '1x20'}
      - {series: 'stanchion_fip_address{address="192.0.2.2", health="Unconfirmed"}', values: '1x20'}
      - {series: 'stanchion_fip_address{address="192.0.2.3", health="Unused"}', values: '1x20'}
    alert_rule_test:
      - eval_time: 16m
        alertname: StanchionAddressDown
        exp_alerts:
          - exp_labels: {severity: critical, address: 192.0.2.1}
            exp_annotations: {summary: 192.0.2.1 reaches no healthy node. See stanchion fip status.}
      - eval_time: 16m
        alertname: StanchionAddressAtRisk
        exp_alerts:
          - exp_labels: {severity: warning, address: 192.0.2.2}
            exp_annotations: {summary: "192.0.2.2 cannot move, or cannot be checked. See stanchion fip status."}

  - name: the federation, as its leader sees it
    interval: 1m
    input_series:
      - {series: 'stanchion_leader{instance="a", controller="fed"}', values: '1x20'}
      - {series: 'stanchion_leader{instance="b", controller="fed"}', values: '0x20'}
      - {series: 'stanchion_fed_cluster_ready{instance="a", cluster="east"}', values: '0x20'}
      - {series: 'stanchion_fed_cluster_ready{instance="b", cluster="east"}', values: '1x20'}
      - {series: 'stanchion_fed_cluster_ready{instance="a", cluster="west"}', values: '1x20'}
      - {series: 'stanchion_fed_objects{instance="a", type="configmaps", reason="Propagated"}', values: '50x20'}
      - {series: 'stanchion_fed_objects{instance="a", type="configmaps", reason="CheckClusters"}', values: '2x20'}
      - {series: 'stanchion_fed_objects{instance="a", type="configmaps", reason="InvalidSpec"}', values: '1x20'}
      - {series: 'stanchion_fed_objects{instance="a", type="configmaps", reason="RolloutFailed"}', values: '1x20'}
      - {series: 'stanchion_fed_objects{instance="a", type="configmaps", reason="WaitingForRollout"}', values: '7x20'}
      - {series: 'stanchion_fed_objects{instance="a", type="jobs.batch", reason="Progressing"}', values: '1x20'}
      - {series: 'stanchion_fed_paused_removals{instance="a", cause="namespace/shop"}', values: '120x20'}
    alert_rule_test:
      - eval_time: 16m
        alertname: StanchionMemberNotReady
        exp_alerts:
          - exp_labels: {severity: warning, cluster: east}
            exp_annotations: {summary: Member cluster east fails its health checks.}
      - eval_time: 16m
        alertname: StanchionObjectsNotPropagated
        exp_alerts:
          - exp_labels: {severity: warning, type: configmaps}
            exp_annotations: {summary: 4 federated configmaps are not propagated or not healthy. See stanchion fed status --failing.}
      - eval_time: 16m
        alertname: StanchionRemovalPaused
        exp_alerts:
          - exp_labels: {severity: warning, cause: namespace/shop}
            exp_annotations: {summary: Removing 120 copies waits for stanchion fed confirm namespace/shop.}

  - name: maintenance's troubles count only from its leader
    interval: 1m
    input_series:
      - {series: 'stanchion_leader{instance="a", controller="maintenance"}', values: '1x200'}
      - {series: 'stanchion_leader{instance="b", controller="maintenance"}', values: '0x200'}
      - {series: 'stanchion_maintenance_troubles{instance="a", reason="node-not-back", target="n1"}', values: '1x20'}
      - {series: 'stanchion_maintenance_troubles{instance="a", reason="job-failed", target="n2"}', values: '1x20'}
      - {series: 'stanchion_maintenance_troubles{instance="b", reason="node-not-back", target="n3"}', values: '1x20'}
      - {series: 'stanchion_maintenance_nodes{instance="a", state="InProgress"}', values: '1x200'}
      - {series: 'stanchion_maintenance_nodes{instance="a", state="UpToDate"}', values: '0 1x199'}
    alert_rule_test:
      - eval_time: 2m
        alertname: StanchionMaintenanceNodeNotBack
        exp_alerts:
          - exp_labels: {severity: critical, target: n1}
            exp_annotations: {summary: "Node n1 has not come back, so maintenance has stopped. See stanchion maintenance status."}
      - eval_time: 11m
        alertname: StanchionMaintenanceTrouble
        exp_alerts:
          - exp_labels: {severity: warning, reason: job-failed, target: n2}
            exp_annotations: {summary: Maintenance needs a person (job-failed). See stanchion maintenance status.}
      - {eval_time: 150m, alertname: StanchionMaintenanceSlow}
      - eval_time: 190m
        alertname: StanchionMaintenanceSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: A node has been out of service for hours. See stanchion maintenance status.}
