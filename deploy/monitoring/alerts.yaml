# Prometheus alert rules; docs/monitoring.md explains each. A replica that has lost its Lease may still show what it last
# saw, so the rules about objects use only the leader's series.
groups:
  - name: stanchion
    rules:
      - alert: StanchionAbsent
        expr: absent(stanchion_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Stanchion controller is being scraped.
      - alert: StanchionNoLeader
        expr: max by (job, namespace, controller) (stanchion_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.controller }} leads. See /readyz.
      - alert: StanchionControllerNotReady
        expr: stanchion_job_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.controller }} controller on {{ $labels.instance }} is not ready. See /readyz.
      - alert: StanchionPanics
        # A queue whose first item panics has no earlier sample to increase from.
        expr: |
          increase(stanchion_panics_total[15m]) > 0
          or (stanchion_panics_total > 0 unless stanchion_panics_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: Work on an object in {{ $labels.queue }} panicked. The log names it.
      - alert: StanchionWritesFailing
        expr: |
          sum by (job, target) (rate(stanchion_writes_total{result="failed"}[10m]))
          / sum by (job, target) (rate(stanchion_writes_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most writes to {{ $labels.target }} fail.

  - name: stanchion-maintenance
    rules:
      - alert: StanchionMaintenanceNodeNotBack
        expr: |
          max by (job, target) (
            stanchion_maintenance_troubles{reason="node-not-back"}
            and on (job, instance) stanchion_leader{controller="maintenance"} == 1
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.target }} has not come back, so maintenance has stopped. See stanchion maintenance status.
      - alert: StanchionMaintenanceTrouble
        expr: |
          max by (job, reason, target) (
            stanchion_maintenance_troubles{reason!="node-not-back"}
            and on (job, instance) stanchion_leader{controller="maintenance"} == 1
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Maintenance needs a person ({{ $labels.reason }}). See stanchion maintenance status.
      - alert: StanchionMaintenanceSlow
        expr: |
          max by (job) (
            stanchion_maintenance_nodes{state="InProgress"} > 0
            and on (job, instance) changes(stanchion_maintenance_nodes{state="UpToDate"}[1h]) == 0
            and on (job, instance) stanchion_leader{controller="maintenance"} == 1
          )
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: A node has been out of service for hours. See stanchion maintenance status.
      - alert: StanchionMaintenanceOverdue
        expr: |
          max by (job) (
            stanchion_maintenance_nodes{state="Waiting"} and on (job, instance) stanchion_leader{controller="maintenance"} == 1
          ) > 0
        for: 8d
        labels: {severity: warning}
        annotations:
          summary: Nodes have waited for a reboot or an upgrade for eight days. See stanchion maintenance status.

  - name: stanchion-etcd
    rules:
      - alert: StanchionEtcdUnavailable
        expr: |
          max without (instance, pod, reason) (
            stanchion_etcd_state{reason=~"QuorumLost|DataLost|NoSpace|Corrupt"}
            and on (job, instance) stanchion_leader{controller="etcd"} == 1
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: etcd cluster {{ $labels.name }} has lost its quorum or its data, or has an alarm.
      - alert: StanchionEtcdTrouble
        expr: |
          max without (instance, pod, reason) (
            stanchion_etcd_state{
              reason!~"Healthy|Succeeded|Paused|QuorumLost|DataLost|NoSpace|Corrupt",
              reason!~"Creating|AddingMember|RemovingMember|RestartingMember|MovingLeader|WaitingForMember",
              reason!~"Maintaining|BackingUp|Restoring|NotVerified|WaitingForNode|BelowFullSize"
            }
            and on (job, instance) stanchion_leader{controller="etcd"} == 1
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.name }} needs a person. See its Ready condition."
      - alert: StanchionEtcdBackupBehind
        # The least of several replicas is that of the one which writes.
        expr: min without (instance, pod) (stanchion_etcd_backup_lag_seconds) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The continuous backup {{ $labels.name }} is behind, so a disaster would lose recent writes.
      - alert: StanchionEtcdBackupOld
        expr: time() - max without (instance, pod, kind, name) (stanchion_etcd_last_backup_timestamp_seconds) > 25 * 3600
        labels: {severity: warning}
        annotations:
          summary: The newest etcd backup in {{ $labels.namespace }} is more than 25 hours old.

  - name: stanchion-fip
    rules:
      - alert: StanchionAddressDown
        expr: |
          max by (job, address) (
            stanchion_fip_address{health!~"Healthy|Unused|Unconfirmed|Unprobed|NodeLeaving|NodeNotSelected|NodeExcluded|PodGone|Unknown"}
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.address }} reaches no healthy node. See stanchion fip status."
      - alert: StanchionAddressAtRisk
        expr: max by (job, address) (stanchion_fip_address{health=~"Unconfirmed|Unprobed|NodeLeaving|NodeNotSelected|NodeExcluded|PodGone|Unknown"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.address }} cannot move, or cannot be checked. See stanchion fip status."
      - alert: StanchionAddressesFlapping
        expr: sum by (job) (increase(stanchion_fip_moves_total{reason=~"ProbeFailed|NodePortFailed|NodeNotReady|NetworkUnavailable|NodeOutOfService"}[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Addresses keep moving off failed nodes.

  - name: stanchion-fed
    rules:
      - alert: StanchionMemberNotReady
        expr: |
          max by (job, cluster) (
            stanchion_fed_cluster_ready and on (job, instance) stanchion_leader{controller="fed"} == 1
          ) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Member cluster {{ $labels.cluster }} fails its health checks.
      - alert: StanchionObjectsNotPropagated
        expr: |
          sum by (job, type) (
            stanchion_fed_objects{reason!~"Propagated|Progressing|WaitingForRollout"}
            and on (job, instance) stanchion_leader{controller="fed"} == 1
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} federated {{ $labels.type }} are not propagated or not healthy. See stanchion fed status --failing."
      - alert: StanchionRemovalPaused
        expr: |
          max by (job, cause) (
            stanchion_fed_paused_removals and on (job, instance) stanchion_leader{controller="fed"} == 1
          ) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Removing {{ $value }} copies waits for stanchion fed confirm {{ $labels.cause }}.
