# Two Services on one address. Each names the other, and their ports differ.
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: default
  annotations:
    fip.stanchion.dev/address: 203.0.113.10
    fip.stanchion.dev/share-with: dns
spec:
  type: LoadBalancer
  loadBalancerClass: stanchion.dev/fip
  # The pods see each client's own address, and the floating IP follows them.
  externalTrafficPolicy: Local
  selector: {app: web}
  ports: [{name: http, port: 80}]
---
apiVersion: v1
kind: Service
metadata:
  name: dns
  namespace: default
  annotations:
    fip.stanchion.dev/share-with: web
spec:
  type: LoadBalancer
  loadBalancerClass: stanchion.dev/fip
  selector: {app: dns}
  ports: [{name: dns, port: 53, protocol: UDP}]
