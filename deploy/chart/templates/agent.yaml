{{- range $name, $job := $.Values.jobs }}
{{- if $job.enabled }}
{{- if $job.agentEnabled }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: stanchion-maintenance-agent
  namespace: "{{ $.Release.Namespace }}"
  labels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: maintenance-agent}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: maintenance-agent}
  updateStrategy: {rollingUpdate: {maxUnavailable: 25%}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: maintenance-agent}
      {{- if $job.podAnnotations }}
      annotations: {{ toJson $job.podAnnotations }}
      {{- end }}
    spec:
      serviceAccountName: stanchion-maintenance-agent
      enableServiceLinks: false
      hostPID: true
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]
      {{- if $.Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      {{- end }}
      {{- if $job.agentNodeSelector }}
      nodeSelector: {{ toJson $job.agentNodeSelector }}
      {{- end }}
      volumes: [{name: sentinel, hostPath: {path: /var/run, type: Directory}}]
      containers:
        - name: agent
          image: {{ toJson $.Values.image }}
          imagePullPolicy: {{ toJson $.Values.imagePullPolicy }}
          args:
            - maintenance
            - agent
            - --listen-addr=:8080
            {{- if not $job.agentPrivileged }}
            - --reboot-method=signal
            {{- end }}
            {{- range $_, $arg := $job.args }}
            - {{ toJson $arg }}
            {{- end }}
          env:
            - {name: KURED_NODE_ID, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- range $_, $variable := $job.env }}
            - {{ toJson $variable }}
            {{- end }}
          volumeMounts: [{name: sentinel, mountPath: /sentinel, readOnly: true}]
          ports: [{name: http, containerPort: 8080}]
          # No readiness probe: a node-critical pod that is not ready would hold up every roll.
          livenessProbe: {httpGet: {port: http, path: /healthz}, timeoutSeconds: 5, failureThreshold: 6}
          resources: {{ toJson $job.agentResources }}
          securityContext:
            readOnlyRootFilesystem: true
            runAsUser: 0
            {{- if $job.agentPrivileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [KILL]}
            # The default profile forbids signals to the host's processes.
            appArmorProfile: {type: Unconfined}
            {{- end }}
{{- end }}
{{- end }}
{{- end }}
