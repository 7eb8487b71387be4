# Three members on three nodes, with volumes, and certificates that the operator issues and renews.
# backup.yaml backs it up continuously.
apiVersion: etcd.database.coreos.com/v1beta2
kind: EtcdCluster
metadata:
  name: example
spec:
  size: 3
  version: 3.5.16
  TLS:
    issued: {}
  pod:
    # Never two members on one node. They also prefer separate zones.
    antiAffinity: true
    # etcd maps its database, which may grow to 2 GiB. A limit on the processor would cause elections.
    resources:
      requests:
        cpu: 250m
        memory: 1Gi
      limits:
        memory: 4Gi
    persistentVolumeClaimSpec:
      resources:
        requests:
          storage: 8Gi
  volumeReclaimPolicy: Retain
