# Upgrades the servers of k3s, and then its agents. The account must be allowed to read Plans and Nodes.
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata: {name: k3s-server, namespace: system-upgrade}
spec:
  version: v1.33.4+k3s1
  concurrency: 1
  nodeSelector:
    matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
  serviceAccountName: system-upgrade
  cordon: true
  upgrade: {image: rancher/k3s-upgrade}
---
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata: {name: k3s-agent, namespace: system-upgrade}
spec:
  version: v1.33.4+k3s1
  concurrency: 1
  nodeSelector:
    matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}]
  serviceAccountName: system-upgrade
  drain: {}
  prepare: {image: rancher/k3s-upgrade, args: [prepare, k3s-server]}
  upgrade: {image: rancher/k3s-upgrade}
