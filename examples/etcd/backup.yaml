# Takes a backup every half hour, and keeps the last 48. The Secret holds an AWS credentials file:
#   kubectl create secret generic aws --from-file=credentials
apiVersion: etcd.database.coreos.com/v1beta2
kind: EtcdBackup
metadata:
  name: example
spec:
  clusterName: example
  backupPolicy:
    backupIntervalInSecond: 1800
    maxBackups: 48
  s3:
    path: my-bucket/etcd/example
    awsSecret: aws
