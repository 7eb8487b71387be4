# Ceph is healthy. Rook asks it once a minute, so the gate must hold for longer than that.
apiVersion: stanchion.dev/v1alpha1
kind: MaintenancePolicy
metadata: {name: rook}
spec:
  stableFor: 2m
  gates:
    - object:
        apiVersion: ceph.rook.io/v1
        kind: CephCluster
        namespace: rook-ceph
        cel: object.status.ceph.health == "HEALTH_OK"
