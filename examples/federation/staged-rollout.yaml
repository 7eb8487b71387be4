# Sends edits of storefront.yaml to east first, and to the other clusters when somebody has approved them.
apiVersion: stanchion.dev/v1alpha1
kind: RolloutPolicy
metadata:
  name: staged
  namespace: storefront
spec:
  selector: {}
  stages:
    - clusters: [{name: east}]
      soak: 1m
    - clusterSelector: {}
      maxConcurrent: 2
      approval: true
  progressDeadline: 5m
  onFailure: Rollback
