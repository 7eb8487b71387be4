# Takes the cluster back to noon. `kubectl get etcd -o wide` shows the ID to confirm.
apiVersion: etcd.database.coreos.com/v1beta2
kind: EtcdRestore
metadata:
  name: example-back-to-noon
spec:
  etcdCluster:
    name: example
  confirmClusterID: "5f1c9d20a7b3e846"
  toTime: "2026-01-05T12:00:00Z"
  s3:
    path: my-bucket/etcd/example
    awsSecret: aws
