# A web server and its Service. NAME, REPLICAS, POLICY and ADDRESS are filled in.
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME, namespace: default}
spec:
  replicas: REPLICAS
  selector: {matchLabels: {app: NAME}}
  template:
    metadata: {labels: {app: NAME}}
    spec:
      automountServiceAccountToken: false
      containers:
      - name: httpd
        image: lab.local/busybox:1
        command: [sh, -c, "hostname >/tmp/index.html; trap exit TERM; httpd -f -h /tmp & wait"]
        readinessProbe: {httpGet: {path: /, port: 80}, periodSeconds: 1, timeoutSeconds: 5}
        lifecycle: {preStop: {sleep: {seconds: 3}}}
---
apiVersion: v1
kind: Service
metadata: {name: NAME, namespace: default, annotations: {fip.stanchion.dev/address: ADDRESS}}
spec:
  type: LoadBalancer
  loadBalancerClass: stanchion.dev/fip
  externalTrafficPolicy: POLICY
  selector: {app: NAME}
  ports: [{port: 80}]
