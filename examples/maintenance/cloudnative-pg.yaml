# In every namespace, each PostgreSQL cluster has all its instances and is in no switchover.
apiVersion: stanchion.dev/v1alpha1
kind: MaintenancePolicy
metadata: {name: cloudnative-pg}
spec:
  gates:
    - object:
        apiVersion: postgresql.cnpg.io/v1
        kind: Cluster
        cel: >-
          object.status.?readyInstances.orValue(0) == object.spec.instances
          && object.status.currentPrimary == object.status.targetPrimary
