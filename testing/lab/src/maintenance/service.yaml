apiVersion: apps/v1
kind: Deployment
metadata: {name: $NAME, namespace: default}
spec:
  replicas: $REPLICAS
  selector: {matchLabels: {app: $NAME}}
  template:
    metadata: {labels: {app: $NAME}}
    spec:
      containers:
        - name: httpd
          image: "$IMAGE"
          command: [sh, -c, 'trap exit TERM; sleep 3; hostname >/tmp/index.html; httpd -f -h /tmp & wait']
          readinessProbe: {httpGet: {path: /, port: 80}, periodSeconds: 2, timeoutSeconds: 5}
          lifecycle: {preStop: {sleep: {seconds: 3}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: $NAME, namespace: default}
spec: {minAvailable: $REPLICAS, selector: {matchLabels: {app: $NAME}}}
---
apiVersion: v1
kind: Service
metadata: {name: $NAME, namespace: default}
spec: {type: NodePort, selector: {app: $NAME}, ports: [{port: 80, nodePort: $PORT}]}
