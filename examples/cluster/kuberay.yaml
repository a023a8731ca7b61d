# A head and two workers, for a Kubernetes cluster that has the KubeRay operator. Push the image where the
# cluster can pull it and change `image`. Then:
#   kubectl create secret generic segue --from-literal=ray-token="$(openssl rand -hex 32)" \
#     --from-literal=anthropic-api-key="$ANTHROPIC_API_KEY"
#   kubectl apply -f kuberay.yaml
# With `database-url` in the secret, the log is on that PostgreSQL. A copy of this file under other names is then
# a second engine, which takes over if this head is lost.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: segue-log
spec:
  # SQLite needs a block device, not a network file system.
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: segue
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    rayStartParams:
      num-gpus: "0"
      object-store-memory: "268435456"
    template:
      spec:
        # KubeRay replaces the image's entry point. This makes the pod's pause process the init instead.
        shareProcessNamespace: true
        securityContext:
          runAsUser: 1000
          fsGroup: 1000
          fsGroupChangePolicy: OnRootMismatch
        containers:
          - name: ray-head
            image: segue:0.1.0
            env:
              - &token
                name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: {name: segue, key: ray-token}
              - name: ANTHROPIC_API_KEY
                valueFrom:
                  secretKeyRef: {name: segue, key: anthropic-api-key}
              - name: SEGUE_DATABASE_URL
                valueFrom:
                  secretKeyRef: {name: segue, key: database-url, optional: true}
            lifecycle:
              postStart:
                exec:
                  # Starting the engine resumes whatever a restart cut off.
                  command:
                    - /bin/sh
                    - -c
                    - for _ in $(seq 60); do segue up --ray-address=auto && exit; sleep 2; done; exit 1
            resources: &resources
              requests: {cpu: "2", memory: 6Gi}
              limits: {cpu: "2", memory: 6Gi}
            volumeMounts:
              - {name: log, mountPath: /state}
        volumes:
          - name: log
            persistentVolumeClaim: {claimName: segue-log}
  workerGroupSpecs:
    - groupName: workers
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams:
        num-gpus: "0"
        object-store-memory: "268435456"
      template:
        spec:
          shareProcessNamespace: true
          securityContext:
            runAsUser: 1000
          # Sessions that use files stay on the head, unless both groups mount one ReadWriteMany volume.
          containers:
            - name: ray-worker
              image: segue:0.1.0
              env: [*token]
              resources: *resources
