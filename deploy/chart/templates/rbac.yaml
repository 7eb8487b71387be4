{{- range $name, $job := $.Values.jobs }}
{{- if $job.enabled }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stanchion-{{ $name }}
  namespace: "{{ $.Release.Namespace }}"
  labels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: {{ $name }}}
  {{- if $job.serviceAccountAnnotations }}
  annotations: {{ toJson $job.serviceAccountAnnotations }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "stanchion-{{ $name }}:{{ $.Release.Namespace }}"
  labels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: {{ $name }}}
rules:
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  {{- if eq $name "etcd" }}
  - apiGroups: [etcd.database.coreos.com]
    resources: [etcdclusters, etcdbackups, etcdrestores]
    verbs: [get, list, watch, patch]
  - apiGroups: [etcd.database.coreos.com]
    resources: [etcdclusters/status, etcdbackups/status, etcdrestores/status]
    verbs: [patch]
  # A restore may name a cluster that does not exist yet.
  - {apiGroups: [etcd.database.coreos.com], resources: [etcdclusters], verbs: [create]}
  - {apiGroups: [etcd.coreos.com], resources: [clusters], verbs: [get, list, watch, patch]}
  - {apiGroups: [etcd.coreos.com], resources: [clusters/status], verbs: [patch]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - etcdclusters.etcd.database.coreos.com
      - etcdbackups.etcd.database.coreos.com
      - etcdrestores.etcd.database.coreos.com
      - clusters.etcd.coreos.com
    verbs: [get, create, patch]
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, create, patch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, create, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, create, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, create, patch, delete]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  # The old operator's locks. A name cannot restrict a plain create.
  - apiGroups: [""]
    resources: [endpoints]
    resourceNames: [etcd-operator, etcd-backup-operator, etcd-restore-operator]
    verbs: [get, list, update]
  - {apiGroups: [""], resources: [endpoints], verbs: [create]}
  {{- end }}
  {{- if eq $name "fip" }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services/status], verbs: [patch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  {{- end }}
  {{- if eq $name "fed" }}
  - apiGroups: [core.kubefed.io, scheduling.kubefed.io, multiclusterdns.kubefed.io]
    resources: ["*"]
    verbs: [get, list, watch, create, patch]
  - apiGroups: {{ toJson $job.federatedGroups }}
    resources: ["*"]
    verbs: [get, list, watch, create, patch]
  - {apiGroups: [stanchion.dev], resources: [rolloutpolicies], verbs: [list, watch]}
  - {apiGroups: [stanchion.dev], resources: [rolloutpolicies/status], verbs: [patch]}
  # Each type that is enabled brings a CRD, so their names are not known here.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, create, patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list]
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  {{- end }}
  {{- if eq $name "maintenance" }}
  - {apiGroups: [stanchion.dev], resources: [maintenancepolicies], verbs: [list]}
  - {apiGroups: [stanchion.dev], resources: [maintenancepolicies/status], verbs: [patch]}
  - {apiGroups: [stanchion.dev], resources: [nodereboots], verbs: [get, list, watch, create, patch]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [maintenancepolicies.stanchion.dev, nodereboots.stanchion.dev, plans.upgrade.cattle.io]
    verbs: [get, create, patch]
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  # A kubelet's heartbeat shows that its node has stayed up after an upgrade.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
  # A pod is deleted only for a Plan with disableEviction.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - apiGroups: [""]
    resources: [services, persistentvolumeclaims, persistentvolumes, replicationcontrollers]
    verbs: [get, list, watch]
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [get, list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
  {{- if $job.gateGroups }}
  - {apiGroups: {{ toJson $job.gateGroups }}, resources: ["*"], verbs: [list]}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "stanchion-{{ $name }}:{{ $.Release.Namespace }}"
  labels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: {{ $name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "stanchion-{{ $name }}:{{ $.Release.Namespace }}"}
subjects: [{kind: ServiceAccount, name: stanchion-{{ $name }}, namespace: "{{ $.Release.Namespace }}"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stanchion-{{ $name }}
  namespace: "{{ $.Release.Namespace }}"
  labels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: {{ $name }}}
rules:
  {{- if eq $name "maintenance" }}
  - {apiGroups: [upgrade.cattle.io], resources: [plans], verbs: [list, watch]}
  - {apiGroups: [upgrade.cattle.io], resources: [plans/status], verbs: [patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, patch, delete]}
  # A Plan's hash covers its Secrets, and its account must exist.
  - {apiGroups: [""], resources: [secrets, serviceaccounts], verbs: [get]}
  {{- else }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  {{- end }}
  {{- if eq $name "fip" }}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  {{- end }}
  {{- if eq $name "fed" }}
  # The members' tokens, and KubeFed's lock.
  - {apiGroups: [""], resources: [secrets, configmaps, endpoints], verbs: [get]}
  # The revisions of RolloutPolicies.
  - {apiGroups: [""], resources: [secrets], verbs: [list, create, patch, delete]}
  # A name cannot restrict a plain create.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [stanchion-fed], verbs: [list, watch, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stanchion-{{ $name }}
  namespace: "{{ $.Release.Namespace }}"
  labels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: {{ $name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: stanchion-{{ $name }}}
subjects: [{kind: ServiceAccount, name: stanchion-{{ $name }}, namespace: "{{ $.Release.Namespace }}"}]
{{- if eq $name "maintenance" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "stanchion-maintenance:{{ $.Release.Namespace }}"
  namespace: kube-system
  labels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: maintenance}
rules:
  # A name cannot restrict a plain create.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [stanchion-maintenance, stanchion-roll]
    verbs: [get, update]
  - {apiGroups: [""], resources: [configmaps], resourceNames: [stanchion-maintenance], verbs: [create, patch]}
  # Each API server is asked whether it is ready before a control-plane node goes.
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "stanchion-maintenance:{{ $.Release.Namespace }}"
  namespace: kube-system
  labels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: maintenance}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "stanchion-maintenance:{{ $.Release.Namespace }}"}
subjects: [{kind: ServiceAccount, name: stanchion-maintenance, namespace: "{{ $.Release.Namespace }}"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "stanchion-maintenance-gates:{{ $.Release.Namespace }}"
  labels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: maintenance}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: stanchion-maintenance, namespace: "{{ $.Release.Namespace }}"}]
{{- end }}
{{- end }}
{{- end }}
