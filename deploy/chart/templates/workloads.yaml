{{- range $name, $job := $.Values.jobs }}
{{- if $job.enabled }}
---
apiVersion: apps/v1
{{- if $job.interface }}
kind: DaemonSet
{{- else }}
kind: Deployment
{{- end }}
metadata:
  name: stanchion-{{ $name }}
  namespace: "{{ $.Release.Namespace }}"
  labels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: {{ $name }}}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: {{ $name }}}
  {{- if not $job.interface }}
  replicas: {{ $job.replicas }}
  # An old replica would count in the spreading of a surplus one, and both could end up on one node.
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  {{- end }}
  template:
    metadata:
      # fip finds its replicas by all of these, so none may change with a release.
      labels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: {{ $name }}}
      {{- if $job.podAnnotations }}
      annotations: {{ toJson $job.podAnnotations }}
      {{- end }}
    spec:
      serviceAccountName: stanchion-{{ $name }}
      enableServiceLinks: false
      {{- if $.Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      {{- end }}
      {{- if $job.priorityClassName }}
      priorityClassName: {{ toJson $job.priorityClassName }}
      {{- end }}
      {{- if $job.nodeSelector }}
      nodeSelector: {{ toJson $job.nodeSelector }}
      {{- end }}
      {{- if eq $name "maintenance" }}
      tolerations:
        # In a cluster of one node, nothing else would end the cordon.
        - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
        {{- range $_, $toleration := $job.tolerations }}
        - {{ toJson $toleration }}
        {{- end }}
      # Its token is worth more than any worker.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference: {matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]}
      {{- else }}
      {{- if $job.tolerations }}
      tolerations: {{ toJson $job.tolerations }}
      {{- end }}
      {{- end }}
      {{- if $job.interface }}
      hostNetwork: true
      {{- else }}
      # Unlike anti-affinity, this lets both run where there is only one node.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          {{- if eq $name "maintenance" }}
          # Weaker than the wish for the control plane, so that a single server gets both replicas.
          maxSkew: 5
          whenUnsatisfiable: ScheduleAnyway
          {{- else }}
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          {{- end }}
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: {{ $name }}}
      {{- if eq $name "fip" }}
      # Addresses go only to nodes with a replica. After a drain, two on one node would stay there.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: stanchion, app.kubernetes.io/component: fip}
      {{- end }}
      {{- end }}
      containers:
        - name: {{ $name }}
          image: {{ toJson $.Values.image }}
          imagePullPolicy: {{ toJson $.Values.imagePullPolicy }}
          args:
            - {{ $name }}
            - run
            {{- if eq $name "etcd" }}
            - --all-namespaces
            - --helper-image
            - {{ toJson $.Values.image }}
            {{- range $_, $grant := $job.grantStores }}
            - --grant-store
            - {{ toJson $grant }}
            {{- end }}
            {{- range $_, $grant := $job.grantEndpoints }}
            - --grant-endpoint
            - {{ toJson $grant }}
            {{- end }}
            {{- end }}
            {{- if eq $name "fed" }}
            - --kubefed-namespace={{ $.Release.Namespace }}
            {{- end }}
            {{- if eq $name "maintenance" }}
            - --listen-addr=:8080
            - --plan-namespace={{ $.Release.Namespace }}
            {{- end }}
            {{- range $_, $arg := $job.args }}
            - {{ toJson $arg }}
            {{- end }}
          {{- if $job.secret }}
          envFrom: [{secretRef: {name: {{ toJson $job.secret }}}}]
          {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- if eq $name "etcd" }}
            - {name: MY_POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            {{- end }}
            {{- if eq $name "fip" }}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- end }}
            {{- if $job.interface }}
            - {name: CONFIGURE_INTERFACE, value: {{ toJson $job.interface }}}
            # On the host's network, any other address would be public.
            - {name: HEALTH_CHECK_ADDRESS, value: "127.0.0.1:9746"}
            {{- end }}
            {{- range $_, $variable := $job.env }}
            - {{ toJson $variable }}
            {{- end }}
          {{- if $job.interface }}
          readinessProbe: {httpGet: {host: 127.0.0.1, port: 9746, path: /readyz}, periodSeconds: 2, timeoutSeconds: 5}
          livenessProbe: {httpGet: {host: 127.0.0.1, port: 9746, path: /healthz}, timeoutSeconds: 5, failureThreshold: 6}
          {{- else }}
          ports: [{name: http, containerPort: 8080}]
          readinessProbe: {httpGet: {port: http, path: /readyz}, periodSeconds: 2, timeoutSeconds: 5}
          livenessProbe: {httpGet: {port: http, path: /healthz}, timeoutSeconds: 5, failureThreshold: 6}
          {{- end }}
          resources: {{ toJson $job.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            {{- if $job.interface }}
            runAsUser: 0
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
            {{- else }}
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            capabilities: {drop: [ALL]}
            {{- end }}
{{- end }}
{{- end }}
