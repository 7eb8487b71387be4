# Upgrades the servers of k3s, and then its agents, whose `prepare` reads Plans and Nodes.
apiVersion: v1
kind: ServiceAccount
metadata: {name: system-upgrade, namespace: system-upgrade}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: k3s-upgrade}
rules:
  - {apiGroups: [upgrade.cattle.io], resources: [plans], verbs: [get, list]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: k3s-upgrade}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: k3s-upgrade}
subjects: [{kind: ServiceAccount, name: system-upgrade, namespace: system-upgrade}]
---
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
