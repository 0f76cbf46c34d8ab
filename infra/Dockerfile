# One image for the driver, Ray's nodes and KubeRay's submitter. From the top of the checkout:
#   docker build --file infra/Dockerfile --tag discomodel:0.3.0 .
FROM python:3.14-slim-bookworm

# Spark needs Java and ps, and KubeRay's health probes use wget.
# torch's wheels bring CUDA 13 with them, which needs NVIDIA's driver 580 or newer on the node.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jre-headless procps wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/discomodel
COPY pyproject.toml README.md infra/constraints.txt ./
COPY disco disco
COPY jobs jobs
COPY validation validation
COPY pipelines pipelines
RUN pip install --no-cache-dir --constraint constraints.txt '.[cluster]'

RUN useradd --create-home --uid 1000 disco
USER 1000
WORKDIR /home/disco
# Ray asks the clouds' metadata addresses where it runs, unless it finds this file in HOME.
RUN echo '{}' > ray_bootstrap_config.yaml
# Without the empty address, a head still reports to Ray's makers that reports are off.
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=""
# GKE mounts the node's NVIDIA driver here, and leaves it to the image to look.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH="$PATH:/usr/local/nvidia/bin"

CMD ["disco", "--help"]
