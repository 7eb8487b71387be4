# Three members on volumes, with certificates that the operator issues and renews.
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
    persistentVolumeClaimSpec:
      resources:
        requests:
          storage: 8Gi
  volumeReclaimPolicy: Retain
