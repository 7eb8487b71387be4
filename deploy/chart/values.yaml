# Required: your build of the image, such as REGISTRY/stanchion:0.1.0. None is published.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

jobs:
  etcd:
    enabled: false
    replicas: 2
    # Where each namespace's backups may use the operator's own cloud credentials, such as db=s3://BUCKET/PREFIX.
    # Anywhere else, a backup or restore must name a Secret of its own.
    grantStores: []
    # Addresses that a namespace's backups may dial besides its own pods, such as db=192.0.2.1:2379.
    grantEndpoints: []
    # More flags for `stanchion etcd run`, and more variables, written as in a Pod.
    args: []
    env: []
    resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 512Mi}}
    nodeSelector: {}
    tolerations: []
    priorityClassName: ""
    podAnnotations: {}
    serviceAccountAnnotations: {}

  fip:
    enabled: false
    # Your Secret, whose keys become variables: HCLOUD_API_TOKEN, HCLOUD_FLOATING_IP, SERVICE_ADDRESSES and any other
    # setting.
    secret: stanchion-fip
    # Put the addresses on this interface of the nodes, such as eth0. That takes a DaemonSet on the host's network,
    # as root with NET_ADMIN, in a namespace that allows the `privileged` profile. The addresses of Services need none.
    interface: ""
    # Addresses go only to nodes that run a replica, except those for Services.
    replicas: 2
    args: []
    env: []
    resources: {requests: {cpu: 10m, memory: 32Mi}, limits: {memory: 128Mi}}
    nodeSelector: {}
    tolerations: []
    priorityClassName: system-cluster-critical
    podAnnotations: {}
    serviceAccountAnnotations: {}

  fed:
    enabled: false
    # The API groups of federated types. Add any that you pass to `fed enable --federated-group`.
    federatedGroups: [types.kubefed.io]
    replicas: 2
    args: []
    env: []
    resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {memory: 512Mi}}
    nodeSelector: {}
    tolerations: []
    priorityClassName: ""
    podAnnotations: {}
    serviceAccountAnnotations: {}

  # It serves the Plans of the release's namespace, which must allow the `privileged` profile for their Jobs and the agent.
  maintenance:
    enabled: false
    replicas: 2
    # kured's flags and ours, and KURED_* variables. The controller and the agent get both lists, and each uses its share.
    args: []
    env: []
    # Your Secret, whose keys become variables of the controller alone, such as KURED_NOTIFY_URL.
    secret: ""
    # The API groups whose objects a gate may read, besides those of Kubernetes' `view` role.
    gateGroups: [longhorn.io, ceph.rook.io, postgresql.cnpg.io]
    resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 1Gi}}
    nodeSelector: {}
    tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      - {key: node-role.kubernetes.io/etcd, operator: Exists}
      - {key: CriticalAddonsOnly, operator: Exists}
    priorityClassName: system-cluster-critical
    podAnnotations: {}
    serviceAccountAnnotations: {}
    # Without the agent, no node is rebooted.
    agentEnabled: true
    # With false, the agent reboots by a signal to systemd, which needs only CAP_KILL, and can run no command.
    agentPrivileged: true
    # Lets each agent report on its own node alone. It needs Kubernetes 1.30.
    agentAdmissionPolicy: true
    agentResources: {requests: {cpu: 5m, memory: 16Mi}, limits: {memory: 256Mi}}
    agentNodeSelector: {kubernetes.io/os: linux}
