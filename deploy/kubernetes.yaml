# One selection on a cluster of its own, which the Dask operator removes afterwards. Push the image
# of deploy/Dockerfile to your registry, and set its name, the job's arguments and the workers' size
# below. Put AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and any AWS_ENDPOINT_URL in aws.env. Then:
#     kubectl create secret generic dfs-storage --from-env-file aws.env
#     kubectl apply -f deploy/kubernetes.yaml
#     kubectl logs --follow dfs-runner

# Dask's ports run anyone's code. Only this job's pods, and the operator, may reach them. Change the
# operator's namespace if yours differs. This guards nothing unless the network plugin enforces it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dfs
spec:
  podSelector:
    matchLabels: { dask.org/cluster-name: dfs }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { dask.org/cluster-name: dfs }
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: dask-operator }
---
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dfs
spec:
  job:
    spec:
      restartPolicy: Never
      # The operator starts the job and the scheduler together.
      initContainers:
        - name: await-scheduler
          image: &image registry.example.org/dfs:latest
          args:
            - python
            - -c
            - from distributed import Client; Client("tcp://dfs-scheduler:8786", timeout=900).close()
      containers:
        - name: job
          image: *image
          args:
            - dfs
            - select
            - s3://data/data.zarr
            - -k=50
            - --out=s3://data/run
            - --work-dir=s3://data/work
            - --scheduler=$(DASK_SCHEDULER_ADDRESS)
          envFrom: &storage
            - secretRef: { name: dfs-storage }
          resources:
            requests: { cpu: "1", memory: 2Gi }
  cluster:
    spec:
      worker:
        replicas: 4
        spec:
          containers:
            - name: worker
              image: *image
              args:
                - dask
                - worker
                - $(DASK_SCHEDULER_ADDRESS)
                - --name=$(DASK_WORKER_NAME)
                - --nthreads=2
                - --memory-limit=4GiB
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
              envFrom: *storage
              resources:
                requests: { cpu: "2", memory: 4Gi }
                limits: { memory: 4Gi }
      scheduler:
        spec:
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler, --port=8786, "--dashboard-address=:8787"]
              ports:
                - { name: tcp-comm, containerPort: 8786, protocol: TCP }
                - { name: http-dashboard, containerPort: 8787, protocol: TCP }
              readinessProbe:
                httpGet: { port: http-dashboard, path: /health }
              resources:
                requests: { cpu: "1", memory: 2Gi }
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: dfs
            dask.org/component: scheduler
          ports:
            - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
            - { name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP }
