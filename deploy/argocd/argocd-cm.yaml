# Health checks for Stanchion's kinds, as a patch to Argo CD's settings. docs/monitoring.md says how to apply it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  # Each kind has a key of its own. The older key `resource.customizations` would take a wildcard, but setting it would
  # overwrite whatever else you keep there.
  resource.customizations.health.core.kubefed.io_FederatedTypeConfig: &check |
    local status = obj.status or {}
    local ready
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "Ready" then ready = condition end
    end

    -- A restore that has succeeded is not looked at again.
    local is_final = obj.kind == "EtcdRestore" and status.succeeded
    if not ready or (status.observedGeneration ~= obj.metadata.generation and not is_final) then
      return {status = "Progressing", message = "Stanchion has not reported on the latest change"}
    end

    local under_way = {
      Creating = true, AddingMember = true, RemovingMember = true, RestartingMember = true, MovingLeader = true,
      WaitingForMember = true, Maintaining = true, BackingUp = true, Restoring = true, NotVerified = true,
      WaitingForNode = true, BelowFullSize = true, Progressing = true, WaitingForRollout = true,
    }
    local is_progressing = under_way[ready.reason]
    if ready.reason == "CheckClusters" then
      is_progressing = true
      for _, cluster in ipairs(status.clusters or {}) do
        local code = cluster.status or ""
        local is_passing = code == "" or code == "Pending" or code == "WaitingForRemoval" or code == "WaitingForRollout"
        if not is_passing or cluster.health == "Unhealthy" then is_progressing = false end
      end
    end

    local health = {status = "Degraded", message = ready.reason or ""}
    if ready.message and ready.message ~= "" then health.message = health.message .. ": " .. ready.message end
    if ready.status == "True" then
      health.status = "Healthy"
    elseif ready.reason == "Paused" or ready.reason == "WaitingForApproval" then
      health.status = "Suspended"
    elseif is_progressing then
      health.status = "Progressing"
    end
    return health
  resource.customizations.health.core.kubefed.io_KubeFedCluster: *check
  resource.customizations.health.core.kubefed.io_KubeFedConfig: *check
  resource.customizations.health.scheduling.kubefed.io_ReplicaSchedulingPreference: *check
  resource.customizations.health.stanchion.dev_RolloutPolicy: *check
  resource.customizations.health.multiclusterdns.kubefed.io_IngressDNSRecord: *check
  resource.customizations.health.multiclusterdns.kubefed.io_ServiceDNSRecord: *check
  resource.customizations.health.etcd.database.coreos.com_EtcdBackup: *check
  resource.customizations.health.etcd.database.coreos.com_EtcdCluster: *check
  resource.customizations.health.etcd.database.coreos.com_EtcdRestore: *check
  resource.customizations.health.etcd.coreos.com_Cluster: *check
  resource.customizations.health.types.kubefed.io_FederatedClusterRole: *check
  resource.customizations.health.types.kubefed.io_FederatedConfigMap: *check
  resource.customizations.health.types.kubefed.io_FederatedCronJob: *check
  resource.customizations.health.types.kubefed.io_FederatedDeployment: *check
  resource.customizations.health.types.kubefed.io_FederatedIngress: *check
  resource.customizations.health.types.kubefed.io_FederatedJob: *check
  resource.customizations.health.types.kubefed.io_FederatedNamespace: *check
  resource.customizations.health.types.kubefed.io_FederatedReplicaSet: *check
  resource.customizations.health.types.kubefed.io_FederatedSecret: *check
  resource.customizations.health.types.kubefed.io_FederatedService: *check
  resource.customizations.health.types.kubefed.io_FederatedServiceAccount: *check
  # Add a line for each type that you enable with `stanchion fed enable`.
