# The specs keep unknown fields, so that the controller can name a misspelt one instead of the API server dropping it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: maintenancepolicies.stanchion.dev
spec:
  group: stanchion.dev
  scope: Cluster
  names: {kind: MaintenancePolicy, listKind: MaintenancePolicyList, plural: maintenancepolicies, singular: maintenancepolicy}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Paused, type: boolean, jsonPath: .spec.paused}
        - {name: Max unavailable, type: string, jsonPath: .spec.maxUnavailable}
        - {name: Problem, type: string, jsonPath: .status.problem}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                nodeSelector:
                  description: A label selector of the nodes that this policy is for. Without one, it is for all.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                paused: {type: boolean, description: No further node is begun.}
                maxUnavailable:
                  description: How many of its nodes may be down or cordoned at once, or a percentage, rounded up.
                  x-kubernetes-int-or-string: true
                windows:
                  description: A node is begun only while one of these is open. Each has days, start, end and timeZone.
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                gates:
                  description: All must pass before each node. Each has object or prometheus, and may be optional.
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                stableFor: {type: string, description: For how long the gates must pass before a node. The default is 30s.}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodereboots.stanchion.dev
spec:
  group: stanchion.dev
  scope: Cluster
  names: {kind: NodeReboot, listKind: NodeRebootList, plural: nodereboots, singular: nodereboot}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Request, type: string, jsonPath: .status.request}
        - {name: Last order, type: date, jsonPath: .spec.order.at}
        - {name: Attempt, type: string, jsonPath: .status.attempt.state}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              description: Written by the controller.
              type: object
              properties:
                order:
                  type: object
                  required: [at, request, bootID, incarnation]
                  properties:
                    at: {type: string, format: date-time}
                    request: {type: string}
                    bootID: {type: string}
                    incarnation: {type: string}
                    token: {type: string}
            status:
              description: Written by the node's agent.
              type: object
              properties:
                bootID: &word {type: string, maxLength: 64}
                request: *word
                answer:
                  type: object
                  required: [order, token]
                  properties: {order: *word, token: *word}
                attempt:
                  type: object
                  required: [order, token, state]
                  properties:
                    order: *word
                    token: *word
                    state: {type: string, enum: [Started, Succeeded, Failed]}
                    failure: {type: string, maxLength: 1024}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: plans.upgrade.cattle.io
spec:
  group: upgrade.cattle.io
  scope: Namespaced
  names: {kind: Plan, listKind: PlanList, plural: plans, singular: plan, categories: [upgrade]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Image, type: string, jsonPath: .spec.upgrade.image}
        - {name: Version, type: string, jsonPath: .status.latestVersion}
        - {name: Complete, type: string, jsonPath: '.status.conditions[?(@.type=="Complete")].status'}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Complete")].message'}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                concurrency: {type: integer, minimum: 0, description: "How many nodes at once. With 0, none is upgraded."}
                version: {type: string}
                channel: {type: string, description: A URL that redirects to the latest version.}
                serviceAccountName: {type: string}
                cordon: {type: boolean}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
