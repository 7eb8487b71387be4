# Saves every revision, and restores the backup each night to see that it can. The Secret holds an AWS credentials file:
#   kubectl create secret generic aws --from-file=credentials
apiVersion: etcd.database.coreos.com/v1beta2
kind: EtcdBackup
metadata:
  name: example
spec:
  clusterName: example
  backupPolicy:
    continuous: true
    # Any moment of the last two days, and further back one snapshot a day or a week.
    retention:
      everyRevisionInSecond: 172800
      hourly: 48
      daily: 14
      weekly: 8
    verifySchedule: "30 3 * * *"
    # To encrypt, give the public key that age-keygen prints:
    # encryption:
    #   recipients: [age1…]
  s3:
    path: my-bucket/etcd/example
    awsSecret: aws
