# coreos/etcd-operator with its three programs in one pod, where they share ports, and the role that it asked for.
apiVersion: v1
kind: Namespace
metadata: {name: old}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: etcd-operator, namespace: old}
rules:
  - {apiGroups: [etcd.database.coreos.com], resources: [etcdclusters, etcdbackups, etcdrestores], verbs: ["*"]}
  - {apiGroups: [""], resources: [pods, services, endpoints, persistentvolumeclaims, events], verbs: ["*"]}
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: etcd-operator, namespace: old}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: etcd-operator}
subjects: [{kind: ServiceAccount, name: default, namespace: old}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: etcd-operator, namespace: old}
spec:
  selector: {matchLabels: {name: etcd-operator}}
  template:
    metadata: {labels: {name: etcd-operator}}
    spec:
      containers:
        - name: operator
          image: OLD_IMAGE
          command: [etcd-operator, -create-crd=false]
          readinessProbe: {httpGet: {path: /readyz, port: 8080}, periodSeconds: 1, timeoutSeconds: 5}
          env: &env
            - {name: MY_POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: MY_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: backup, image: OLD_IMAGE, command: [etcd-backup-operator, --create-crd=false], env: *env}
        - {name: restore, image: OLD_IMAGE, command: [etcd-restore-operator, --create-crd=false], env: *env}
