# A cluster that stays, for jobs that go on after you close the laptop. Prepare the image and the
# secret as for kubernetes.yaml. Then:
#     kubectl apply -f deploy/kubernetes-cluster.yaml
#     kubectl exec service/dfs-standing-scheduler -- dfs select s3://data/data.zarr -k 50 \
#         --scheduler tcp://dfs-standing-scheduler:8786 --detach \
#         --out s3://data/run --work-dir s3://data/work
#     kubectl exec service/dfs-standing-scheduler -- dfs status s3://data/run --wait
#     kubectl delete -f deploy/kubernetes-cluster.yaml

# Dask's ports run anyone's code. Only these pods, and the operator, may reach them. Change the
# operator's namespace if yours differs. This guards nothing unless the network plugin enforces it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dfs-standing
spec:
  podSelector:
    matchLabels: { dask.org/cluster-name: dfs-standing }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { dask.org/cluster-name: dfs-standing }
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: dask-operator }
---
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dfs-standing
spec:
  worker:
    replicas: 4
    spec:
      containers:
        - name: worker
          image: &image registry.example.org/dfs:latest
          args:
            - dask
            - worker
            - $(DASK_SCHEDULER_ADDRESS)
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=2
            - --memory-limit=4GiB
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          envFrom: &storage
            - secretRef: { name: dfs-storage }
          resources:
            # Beyond the worker's own limit, there is room for the process of a job.
            requests: { cpu: "2", memory: 6Gi }
            limits: { memory: 6Gi }
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: *image
          args: [dask, scheduler, --port=8786, "--dashboard-address=:8787"]
          envFrom: *storage # for the commands that you run in this pod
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
        dask.org/cluster-name: dfs-standing
        dask.org/component: scheduler
      ports:
        - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
        - { name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP }
