# One node at a time, on weekend nights, and only while no critical alert is active.
apiVersion: stanchion.dev/v1alpha1
kind: MaintenancePolicy
metadata: {name: default}
spec:
  maxUnavailable: 1
  windows:
    - {days: [sat, sun], start: "02:00", end: "05:00", timeZone: Europe/Berlin}
  gates:
    - prometheus: {url: "http://prometheus.monitoring:9090", query: 'ALERTS{severity="critical"}'}
