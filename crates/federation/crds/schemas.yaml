# The schema and the printer columns of each kind. `src/api/crd.rs` makes CRDs of them.

parts:
  - &text {type: string}
  - &texts {type: array, items: *text}
  - &labels {type: object, additionalProperties: *text}
  - &whole {type: integer, format: int64}
  - &count {type: integer, format: int64, minimum: 0}
  - &anything {type: object, x-kubernetes-preserve-unknown-fields: true}
  - &switch {type: string, enum: [Enabled, Disabled]}
  - &scope {type: string, enum: [Cluster, Namespaced]}
  - &positive {type: integer, format: int64, minimum: 1}
  - &duration
    type: string
    maxLength: 40
    x-kubernetes-validations:
      - {rule: "duration(self) > duration('0s')", message: "write a duration above zero, such as 10s"}
  - &conditions
    type: array
    items:
      type: object
      required: [type, status]
      properties:
        type: *text
        status: *text
        reason: *text
        message: *text
        lastProbeTime: {type: string, format: date-time}
        lastTransitionTime: {type: string, format: date-time}
        lastUpdateTime: {type: string, format: date-time}
  - &ready {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
  - &reason {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
  # `required: [spec]` would also refuse to take the finalizer off an object that was stored without one.
  - &spec-required
    rule: has(self.spec) || (oldSelf.hasValue() && !has(oldSelf.value().spec))
    optionalOldSelf: true
    fieldPath: .spec
    reason: FieldValueRequired
    message: spec is required
  - &selector
    type: object
    properties:
      matchLabels: *labels
      matchExpressions:
        type: array
        items:
          type: object
          required: [key, operator]
          properties: {key: *text, operator: *text, values: *texts}
  - &label {type: string, maxLength: 63, pattern: '^[a-z]([-a-z0-9]*[a-z0-9])?$'}
  - &resource-fields
    group: {type: string, maxLength: 253, pattern: '^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$'}
    version: *label
    kind: {type: string, maxLength: 63, pattern: '^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$'}
    pluralName: *label
    scope: *scope
  - &federated-resource
    type: object
    required: [group, version, kind, pluralName, scope]
    properties: *resource-fields
    x-kubernetes-validations:
      - {rule: "self.group.contains('.')", message: "group must be a domain with at least one dot"}
  - &record-status
    type: object
    properties:
      observedGeneration: *whole
      conditions: *conditions
      domain: *text
      dns:
        type: array
        items:
          type: object
          properties: {cluster: *text, loadBalancer: *anything, zones: *texts, region: *text}

kinds:
  Federated:
    columns: [*ready, *reason]
    schema:
      type: object
      # Here and below, unknown fields are kept so that the controller can say what to write instead.
      x-kubernetes-preserve-unknown-fields: true
      x-kubernetes-validations: [*spec-required]
      properties:
        spec:
          type: object
          x-kubernetes-preserve-unknown-fields: true
          properties:
            template: *anything
            retainReplicas: {type: boolean}
            placement:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                clusterSelector: *selector
                clusters:
                  type: array
                  items: {type: object, required: [name], properties: {name: *text}}
            overrides:
              type: array
              items:
                type: object
                properties:
                  clusterName: *text
                  clusterSelector: *selector
                  clusterOverrides:
                    type: array
                    items:
                      type: object
                      required: [path]
                      properties:
                        op: {type: string, pattern: '^(add|remove|replace)?$'}
                        path: *text
                        value: {x-kubernetes-preserve-unknown-fields: true}
        status:
          type: object
          properties:
            observedGeneration: *whole
            conditions: *conditions
            clusters:
              type: array
              items:
                type: object
                required: [name]
                properties: {name: *text, status: *text, health: *text, message: *text, remoteStatus: *anything}
            scheduled: {type: boolean}
            rolloutPolicy: *text
            configDigest: *text
            receipts:
              type: array
              items: {type: object, properties: {cluster: *text, digest: *text}}
            jobs:
              type: array
              items:
                type: object
                properties: {cluster: *text, podTemplate: *text, finished: {type: boolean}, failed: {type: boolean}}

  FederatedStatus:
    schema:
      type: object
      properties:
        clusterStatus:
          type: array
          items: {type: object, properties: {clusterName: *text, status: *anything}}

  KubeFedCluster:
    columns:
      - *ready
      - *reason
      - {name: Version, type: string, jsonPath: .status.kubernetesVersion}
    schema:
      type: object
      x-kubernetes-validations: [*spec-required]
      properties:
        spec:
          type: object
          required: [apiEndpoint, secretRef]
          properties:
            apiEndpoint:
              type: string
              maxLength: 2048
              x-kubernetes-validations:
                - rule: >-
                    self.matches(r'^(https?://)?([A-Za-z0-9]([-A-Za-z0-9.]*[A-Za-z0-9])?|\[[0-9A-Fa-f:.]+\])(:([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?(/.*)?$')
                  message: write an http or https URL, whose port, if it has one, is from 1 to 65535
            caBundle: {type: string, format: byte}
            tlsServerName: {type: string, maxLength: 253}
            secretRef:
              type: object
              required: [name]
              properties:
                name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'}
            disabledTLSValidations:
              type: array
              maxItems: 8
              items: {type: string, maxLength: 16, enum: ["*", SubjectName, ValidityPeriod]}
              x-kubernetes-validations:
                - {rule: "size(self) == 1 || !('*' in self)", message: "* must stand alone"}
            proxyURL: {type: string, pattern: '^((https?|socks5)://.+)?$'}
        status:
          type: object
          properties:
            observedGeneration: *whole
            conditions: *conditions
            kubernetesVersion: *text
            zones: *texts
            region: *text

  KubeFedConfig:
    columns: [{name: Scope, type: string, jsonPath: .spec.scope}, *ready]
    schema:
      type: object
      properties:
        spec:
          type: object
          x-kubernetes-preserve-unknown-fields: true
          default: {}
          properties:
            scope:
              <<: *scope
              default: Cluster
              x-kubernetes-validations:
                - {rule: self == oldSelf, message: scope is immutable}
            controllerDuration:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              default: {}
              properties:
                availableDelay: {<<: *duration, default: 20s}
                unavailableDelay: {<<: *duration, default: 60s}
                cacheSyncTimeout: {<<: *duration, default: 5m}
            leaderElect:
              type: object
              default: {leaseDuration: 15s, renewDeadline: 10s, retryPeriod: 5s}
              properties:
                leaseDuration: {<<: *duration, default: 15s}
                renewDeadline: {<<: *duration, default: 10s}
                retryPeriod: {<<: *duration, default: 5s}
                resourceLock: {type: string, enum: [configmaps, endpoints], default: configmaps}
              x-kubernetes-validations:
                - rule: duration(self.leaseDuration) > duration(self.renewDeadline)
                  message: leaseDuration must be longer than renewDeadline
                - rule: >-
                    duration(self.renewDeadline) + duration(self.renewDeadline) + duration(self.renewDeadline) +
                    duration(self.renewDeadline) + duration(self.renewDeadline) >
                    duration(self.retryPeriod) + duration(self.retryPeriod) + duration(self.retryPeriod) +
                    duration(self.retryPeriod) + duration(self.retryPeriod) + duration(self.retryPeriod)
                  message: renewDeadline must be longer than 1.2 times retryPeriod
            clusterHealthCheck:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              default: {}
              properties:
                period: {<<: *duration, default: 10s}
                timeout: {<<: *duration, default: 3s}
                failureThreshold: {<<: *positive, default: 3}
                successThreshold: {<<: *positive, default: 1}
            syncController:
              type: object
              default: {}
              properties:
                adoptResources: {<<: *switch, default: Enabled}
                maxConcurrentReconciles: {<<: *positive, default: 1}
            statusController:
              type: object
              default: {}
              properties:
                maxConcurrentReconciles: {<<: *positive, default: 1}
            featureGates:
              type: array
              x-kubernetes-list-type: map
              x-kubernetes-list-map-keys: [name]
              items:
                type: object
                required: [name, configuration]
                properties:
                  name:
                    type: string
                    enum:
                      - PushReconciler
                      - SchedulerPreferences
                      - RawResourceStatusCollection
                      - CrossClusterServiceDiscovery
                      - FederatedIngress
                  configuration: *switch
        status:
          type: object
          properties: {observedGeneration: *whole, conditions: *conditions}

  FederatedTypeConfig:
    columns: [*ready, *reason]
    schema:
      type: object
      x-kubernetes-validations:
        - *spec-required
        - rule: >-
            !has(self.spec) || self.metadata.name == self.spec.targetType.pluralName +
            (has(self.spec.targetType.group) && self.spec.targetType.group != '' ? '.' + self.spec.targetType.group : '')
          message: metadata.name must be the target type's pluralName, followed by a dot and its group if it has one
      properties:
        spec:
          type: object
          required: [targetType, federatedType, propagation]
          properties:
            targetType:
              type: object
              required: [version, kind, pluralName, scope]
              properties: *resource-fields
            federatedType: *federated-resource
            statusType: *federated-resource
            propagation: *switch
            statusCollection: *switch
            healthRule:
              type: string
              maxLength: 4096
              description: A CEL expression that is true when the copy, called object, is healthy.
        status:
          type: object
          properties:
            observedGeneration: *whole
            conditions: *conditions
            propagationController: *text
            statusController: *text

  ReplicaSchedulingPreference:
    columns: [{name: Total, type: integer, jsonPath: .spec.totalReplicas}, *ready, *reason]
    schema:
      type: object
      x-kubernetes-validations: [*spec-required]
      properties:
        spec:
          type: object
          required: [targetKind, totalReplicas]
          properties:
            targetKind: *text
            totalReplicas: {type: integer, format: int32, minimum: 0}
            rebalance: {type: boolean}
            intersectWithClusterSelector: {type: boolean}
            clusters:
              type: object
              additionalProperties:
                type: object
                properties: {weight: *count, minReplicas: *count, maxReplicas: *count}
        status:
          type: object
          properties:
            observedGeneration: *whole
            conditions: *conditions
            targetKind: *text
            clusters:
              type: array
              items:
                type: object
                properties: {name: *text, replicas: *whole, state: *text, capacity: *whole, explanation: *text}

  Domain:
    columns: [{name: Domain, type: string, jsonPath: .domain}]
    schema:
      type: object
      required: [domain]
      properties: {domain: *text, nameServer: *text}

  ServiceDNSRecord:
    columns: [*ready, *reason]
    schema:
      type: object
      x-kubernetes-validations: [*spec-required]
      properties:
        spec:
          type: object
          required: [domainRef]
          properties:
            domainRef: *text
            recordTTL: *count
            dnsPrefix: *text
            externalName: *text
            allowServiceWithoutEndpoints: {type: boolean}
        status: *record-status

  IngressDNSRecord:
    columns: [*ready, *reason]
    schema:
      type: object
      x-kubernetes-validations: [*spec-required]
      properties:
        spec:
          type: object
          properties: {hosts: *texts, recordTTL: *count}
        status: *record-status

  DNSEndpoint:
    schema:
      type: object
      properties:
        spec:
          type: object
          properties:
            endpoints:
              type: array
              items:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties: {dnsName: *text, targets: *texts, recordType: *text, recordTTL: *whole, labels: *labels}
        status:
          type: object
          properties: {observedGeneration: *whole}

  RolloutPolicy:
    columns:
      - {name: Revision, type: integer, jsonPath: .status.revision}
      - {name: Stage, type: integer, jsonPath: .status.stage}
      - *ready
      - *reason
    schema:
      type: object
      x-kubernetes-validations: [*spec-required]
      properties:
        spec:
          type: object
          description: Sends edits of the selected federated objects to one stage of clusters after another.
          # A field that the server dropped could be a misspelt approval. The controller refuses it instead.
          x-kubernetes-preserve-unknown-fields: true
          required: [selector, stages]
          properties:
            selector:
              <<: *selector
              x-kubernetes-preserve-unknown-fields: true
              description: The labels of the federated objects in this namespace that go out together. {} selects all.
            stages:
              type: array
              minItems: 1
              maxItems: 50
              description: A cluster belongs to the first stage that matches it. Those that none matches go last.
              items:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  clusters:
                    type: array
                    description: The clusters of this stage, by name.
                    items: {type: object, required: [name], properties: {name: *text}}
                  clusterSelector:
                    <<: *selector
                    x-kubernetes-preserve-unknown-fields: true
                    description: The clusters of this stage, by the labels of their KubeFedClusters.
                  soak: {type: string, description: "How long its clusters must be healthy before the stage ends, such as 10m."}
                  maxConcurrent: {<<: *positive, description: How many of its clusters are updated at a time. All by default.}
                  approval: {type: boolean, description: Whether the stage waits for `stanchion fed rollout approve`.}
            progressDeadline: {<<: *duration, description: How long a cluster may be unhealthy before the revision fails. 10m by default.}
            onFailure:
              type: string
              enum: [Halt, Rollback]
              description: Whether clusters keep a revision that has failed, which is the default, or return to the last complete one.
            rollbackSecrets: {type: boolean, description: Whether a rollback brings the old Secrets back too.}
            revisionHistoryLimit: {type: integer, minimum: 2, maximum: 50, description: How many revisions are kept. 10 by default.}
            paused: {type: boolean, description: "While true, no further cluster gets a revision and none fails."}
        status:
          type: object
          properties:
            observedGeneration: *whole
            conditions: *conditions
            revision: *whole
            stableRevision: *whole
            stage: *whole
            clusters:
              type: array
              items:
                type: object
                properties: {name: *text, stage: *whole, revision: *whole, state: *text, message: *text}
            history:
              type: array
              items:
                type: object
                properties: {revision: *whole, time: *text, outcome: *text, changes: *text, message: *text}
            observedRequest: *text
            observedObjects: *labels
