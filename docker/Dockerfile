# Build from the repository's root: docker build -f docker/Dockerfile -t mine .
# Any Debian or Ubuntu image with Python 3.11 to 3.13 and its venv module will do as the base.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm
FROM ${BASE_IMAGE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/mine
ENV PATH=/opt/mine/bin:$PATH

# torch has a layer of its own because it is most of the image. Its default Linux build brings the CUDA libraries
# and also runs on a CPU. TORCH_INDEX picks one of PyTorch's other builds: CPU only, or another CUDA release.
ARG TORCH_INDEX=
COPY constraints.txt /src/
RUN pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX" --no-deps} -c /src/constraints.txt torch

# psycopg2 lets the same image serve as the MLflow server of compose.yaml.
COPY pyproject.toml README.md /src/
COPY configs /src/configs
COPY mine /src/mine
RUN pip install --no-cache-dir -c /src/constraints.txt '/src[hdf5]' 'psycopg2-binary>=2.9,<3' \
    && install --directory --owner 1000 --group 1000 /work /artifacts

# This home is writable under any --user. Apptainer ignores USER, and runs as the caller.
ENV HOME=/tmp USER=mine PYTHONUNBUFFERED=1 MLFLOW_DISABLE_TELEMETRY=true
USER 1000:1000
WORKDIR /work

# As process 1, Python would ignore SIGTERM until it has set its handlers. tini passes on signals and the exit code.
ENTRYPOINT ["tini", "-s", "--", "mine-train"]
