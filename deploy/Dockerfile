# One image for the scheduler, the workers, the job and Jupyter. From the clone's top folder:
#     docker build --file deploy/Dockerfile --tag dfs:local .
# It holds every extra, at the releases in constraints.txt, and does not run as root.
FROM python:3.12-slim

WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY dfs dfs
RUN pip install --no-cache-dir --constraint constraints.txt ".[all]" bokeh jupyterlab

# Any user can run the image, since all that it writes for itself goes under /tmp.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
USER 1000:1000
WORKDIR /data
CMD ["dfs", "--help"]
