# Health checks for Stanchion's kinds, as one key of Argo CD's settings. Apply it with --server-side, as
# docs/monitoring.md shows: a plain apply would remove your other settings.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  # Only this older key takes a wildcard, which the kinds of `fed enable` need.
  resource.customizations: |
    "types.kubefed.io/*":
      health.lua: &check |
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
          WaitingForMember = true, Maintaining = true, BackingUp = true, Restoring = true,
        }
        local is_passing = under_way[ready.reason]
        if ready.reason == "CheckClusters" then
          is_passing = true
          for _, cluster in ipairs(status.clusters or {}) do
            local code = cluster.status or ""
            if code ~= "" and code ~= "Pending" and code ~= "WaitingForRemoval" then is_passing = false end
          end
        end

        local health = {status = "Degraded", message = ready.reason or ""}
        if ready.message and ready.message ~= "" then health.message = health.message .. ": " .. ready.message end
        if ready.status == "True" then
          health.status = "Healthy"
        elseif ready.reason == "Paused" then
          health.status = "Suspended"
        elseif is_passing then
          health.status = "Progressing"
        end
        return health
    core.kubefed.io/FederatedTypeConfig: {health.lua: *check}
    core.kubefed.io/KubeFedCluster: {health.lua: *check}
    core.kubefed.io/KubeFedConfig: {health.lua: *check}
    scheduling.kubefed.io/ReplicaSchedulingPreference: {health.lua: *check}
    multiclusterdns.kubefed.io/IngressDNSRecord: {health.lua: *check}
    multiclusterdns.kubefed.io/ServiceDNSRecord: {health.lua: *check}
    etcd.database.coreos.com/EtcdBackup: {health.lua: *check}
    etcd.database.coreos.com/EtcdCluster: {health.lua: *check}
    etcd.database.coreos.com/EtcdRestore: {health.lua: *check}
    etcd.coreos.com/Cluster: {health.lua: *check}
