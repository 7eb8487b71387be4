{{- if $.Values.jobs.maintenance.enabled }}
{{- if $.Values.jobs.maintenance.agentEnabled }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stanchion-maintenance-agent
  namespace: "{{ $.Release.Namespace }}"
  labels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: maintenance-agent}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "stanchion-maintenance-agent:{{ $.Release.Namespace }}"
  labels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: maintenance-agent}
rules:
  - {apiGroups: [stanchion.dev], resources: [nodereboots], verbs: [list, watch]}
  - {apiGroups: [stanchion.dev], resources: [nodereboots/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "stanchion-maintenance-agent:{{ $.Release.Namespace }}"
  labels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: maintenance-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "stanchion-maintenance-agent:{{ $.Release.Namespace }}"}
subjects: [{kind: ServiceAccount, name: stanchion-maintenance-agent, namespace: "{{ $.Release.Namespace }}"}]
{{- if $.Values.jobs.maintenance.agentAdmissionPolicy }}
---
# All agents have one account, and a pod's token names its node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "stanchion-maintenance-agent.{{ $.Release.Namespace }}"
  labels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: maintenance-agent}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [stanchion.dev], apiVersions: ["*"], operations: [UPDATE], resources: [nodereboots/status]}
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ $.Release.Namespace }}:stanchion-maintenance-agent'
  validations:
    - expression: request.name in request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: an agent may report only on the node that its pod runs on
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "stanchion-maintenance-agent.{{ $.Release.Namespace }}"
  labels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: maintenance-agent}
spec:
  policyName: "stanchion-maintenance-agent.{{ $.Release.Namespace }}"
  validationActions: [Deny]
{{- end }}
{{- end }}
{{- end }}
