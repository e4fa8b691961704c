# A scheduler, two workers, S3 and Jupyter on one machine. The job runs in $DFS_DATA:
#     export DFS_DATA=$PWD/data DFS_USER=$(id -u):$(id -g) S3_SECRET=$(openssl rand -hex 16)
#     docker compose -f deploy/compose.yaml run --rm job dfs select data.zarr -k 50 \
#         --scheduler tcp://scheduler:8786 --out run
# The cluster stays up until `down`. `up jupyter` prints JupyterLab's token; `Client()` connects there.
# DFS_WORKERS, DFS_THREADS and DFS_MEMORY size the workers.
#
# Published on loopback: the dashboard (8787), JupyterLab (8888) and S3 (8333, with the bucket
# s3://data). The scheduler's port runs anyone's code, so it is not. On Linux the host's other users
# can still reach a container's own address, so use a machine of your own.
name: dfs

x-credentials: &credentials
  AWS_ACCESS_KEY_ID: dfs
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?choose a password for the S3 server}

x-environment: &environment
  <<: *credentials
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1

x-dfs: &dfs
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  user: ${DFS_USER:-1000:1000}
  environment: *environment
  volumes:
    - ${DFS_DATA:?give the absolute path of the folder with your data}:/data

services:
  scheduler:
    <<: *dfs
    command: dask scheduler --host scheduler --port 8786 --dashboard-address scheduler:8787
    ports: ["127.0.0.1:8787:8787"]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('scheduler', 8786))"]
      interval: 5s
      start_period: 60s

  worker:
    <<: *dfs
    command: >-
      dask worker tcp://scheduler:8786 --no-dashboard --dashboard-address 127.0.0.1:0
      --nthreads ${DFS_THREADS:-1} --memory-limit ${DFS_MEMORY:-2GB}
    deploy:
      replicas: ${DFS_WORKERS:-2}
    depends_on:
      scheduler: { condition: service_healthy }
      bucket: { condition: service_completed_successfully }

  s3:
    image: chrislusf/seaweedfs:4.18
    # Only the S3 port asks for the password, so SeaweedFS's other parts stay on loopback.
    entrypoint: [weed]
    command: >-
      server -dir=. -ip=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=1024
      -volume.max=0 -s3 -s3.ip.bind=s3 -s3.port=8333 -s3.port.iceberg=0
    working_dir: /data
    environment: *credentials
    volumes: ["s3:/data"]
    ports: ["127.0.0.1:8333:8333"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://s3:8333/healthz"]
      interval: 5s
      start_period: 60s

  bucket:
    <<: *dfs
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('data', exist_ok=True)"]
    depends_on:
      s3: { condition: service_healthy }

  jupyter:
    <<: *dfs
    # Its log shows the address to open, with a token.
    command: jupyter lab --ip jupyter --port 8888 --no-browser
    environment:
      <<: *environment
      DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786
    ports: ["127.0.0.1:8888:8888"]
    depends_on: [worker]

  job:
    <<: *dfs
    profiles: [job]
    depends_on: [worker]

volumes:
  s3:
