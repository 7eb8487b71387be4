# Every attached volume has all its replicas. Longhorn does not know the health of a detached one.
apiVersion: stanchion.dev/v1alpha1
kind: MaintenancePolicy
metadata: {name: longhorn}
spec:
  gates:
    - object:
        apiVersion: longhorn.io/v1beta2
        kind: Volume
        namespace: longhorn-system
        cel: object.status.state != "attached" || object.status.robustness == "healthy"
