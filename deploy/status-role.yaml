# What `stanchion status`, `stanchion fed status` and `stanchion maintenance status` need. It makes no secret readable.
#
# Do not add federatedsecrets or "*" to the last rule: a FederatedSecret holds its Secret's data.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stanchion-status
rules:
  - {apiGroups: [""], resources: [nodes, endpoints], verbs: [get, list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [stanchion-maintenance], verbs: [get]}
  - {apiGroups: [etcd.database.coreos.com], resources: [etcdclusters, etcdbackups, etcdrestores], verbs: [list]}
  - {apiGroups: [etcd.coreos.com], resources: [clusters], verbs: [list]}
  - {apiGroups: [core.kubefed.io], resources: [kubefedclusters, kubefedconfigs, federatedtypeconfigs], verbs: [get, list]}
  - {apiGroups: [scheduling.kubefed.io], resources: [replicaschedulingpreferences], verbs: [list]}
  - {apiGroups: [multiclusterdns.kubefed.io], resources: [servicednsrecords, ingressdnsrecords], verbs: [list]}
  - {apiGroups: [stanchion.dev], resources: [rolloutpolicies], verbs: [get, list]}
  # Add each type that you enable with `stanchion fed enable`, unless its objects hold secrets.
  - apiGroups: [types.kubefed.io]
    resources:
      - federatedclusterroles
      - federatedconfigmaps
      - federatedcronjobs
      - federateddeployments
      - federatedingresses
      - federatedjobs
      - federatednamespaces
      - federatedreplicasets
      - federatedserviceaccounts
      - federatedservices
    verbs: [list]
