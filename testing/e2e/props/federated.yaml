# Four workers, shared between the members.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: types.kubefed.io/v1beta1
kind: FederatedNamespace
metadata: {name: shop, namespace: shop}
spec:
  placement: {clusterSelector: {}}
---
apiVersion: scheduling.kubefed.io/v1alpha1
kind: ReplicaSchedulingPreference
metadata: {name: worker, namespace: shop}
spec: {targetKind: FederatedDeployment, totalReplicas: 4, rebalance: true}
---
apiVersion: types.kubefed.io/v1beta1
kind: FederatedDeployment
metadata: {name: worker, namespace: shop}
spec:
  placement: {clusterSelector: {}}
  template:
    spec:
      selector: {matchLabels: {app: worker}}
      template:
        metadata: {labels: {app: worker}}
        spec:
          automountServiceAccountToken: false
          containers: [{name: worker, image: "lab.local/pause:1"}]
