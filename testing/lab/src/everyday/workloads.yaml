# `mod.rs` describes these, fills in the words that start with a dollar sign, and adds the Services.
apiVersion: v1
kind: Namespace
metadata: {name: everyday}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: everyday}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{$SERVER, args: ["0"]}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web, namespace: everyday}
spec: {minAvailable: 2, selector: {matchLabels: {app: web}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: solo, namespace: everyday}
spec:
  selector: {matchLabels: {app: solo}}
  template:
    metadata: {labels: {app: solo}}
    spec:
      affinity: $WITH_SOLO
      containers: [{$SERVER, args: ["5"]}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: solo, namespace: everyday}
spec: {minAvailable: 1, selector: {matchLabels: {app: solo}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: pair, namespace: everyday}
spec:
  replicas: 2
  selector: {matchLabels: {app: pair}}
  template:
    metadata: {labels: {app: pair}}
    spec:
      affinity: $WITH_PAIR
      containers: [{$SERVER, args: ["8"]}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: edge, namespace: everyday}
spec:
  selector: {matchLabels: {app: edge}}
  template:
    metadata: {labels: {app: edge}}
    spec:
      containers: [{$SERVER, args: ["15"]}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: everyday-db}
spec: {storageClassName: everyday, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, $VOLUME}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: everyday}
spec:
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {storageClassName: everyday, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers: [{$SERVER, args: ["0"], volumeMounts: [{name: data, mountPath: /data}]}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: scratch, namespace: everyday}
spec:
  selector: {matchLabels: {app: scratch}}
  template:
    metadata: {labels: {app: scratch}}
    spec:
      volumes: [{name: cache, emptyDir: {}}]
      containers: [{$SERVER, args: ["0"], volumeMounts: [{name: cache, mountPath: /cache}]}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nodisrupt, namespace: everyday}
spec:
  selector: {matchLabels: {app: nodisrupt}}
  template:
    metadata: {labels: {app: nodisrupt}, annotations: {karpenter.sh/do-not-disrupt: "true"}}
    spec:
      affinity: $WITH_SOLO
      containers: [{$SERVER, args: ["0"]}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: migrate, namespace: everyday}
spec:
  backoffLimit: 0
  template:
    spec:
      affinity: $WITH_SOLO
      restartPolicy: Never
      volumes: [{name: signal, hostPath: {path: $JOB_FOLDER}}]
      containers:
      - name: migrate
        image: $IMAGE
        command: [sh, -c, "trap 'exit 1' TERM; until [ -e /signal/done ]; do sleep 1; done"]
        volumeMounts: [{name: signal, mountPath: /signal}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: crash, namespace: everyday}
spec:
  selector: {matchLabels: {app: crash}}
  template:
    metadata: {labels: {app: crash}}
    spec:
      affinity: $WITH_PAIR
      containers:
      - {name: crash, image: "$IMAGE", command: ["false"], readinessProbe: {tcpSocket: {port: 80}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: crash, namespace: everyday}
spec: {minAvailable: 1, selector: {matchLabels: {app: crash}}}
---
apiVersion: v1
kind: Pod
metadata: {name: bare, namespace: everyday}
spec:
  affinity: $WITH_PAIR
  containers: [{name: idle, image: "$IMAGE", command: [sh, -c, "trap exit TERM; sleep 100000 & wait"]}]
---
apiVersion: v1
kind: Pod
metadata: {name: finished, namespace: everyday, finalizers: [lab.local/keep]}
spec:
  affinity: $WITH_PAIR
  restartPolicy: Never
  containers: [{name: once, image: "$IMAGE", command: ["true"]}]
