# One image for every node. From the repository's root:
#   docker build -f examples/cluster/Dockerfile -t segue:0.1.0 .
FROM python:3.12-slim

# tini reaps the processes that tools leave behind. KubeRay's health probes use wget.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git tini wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /src
COPY pyproject.toml README.md ./
COPY actors actors
COPY eventstore eventstore
COPY orchestrator orchestrator
COPY segue segue
# Segue pins Ray's version. The extra adds the endpoints that KubeRay probes.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[all]" "ray[default]" \
    && useradd --create-home --uid 1000 segue \
    && install --directory --owner segue --mode 700 /state /workspace \
    && echo '{}' > /home/segue/ray_bootstrap_config.yaml
COPY --chmod=755 examples/cluster/node.sh /usr/local/bin/segue-node

# The file above and the first two variables keep Ray from contacting cloud metadata and its usage server.
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    RAY_AUTH_MODE=token \
    RAY_ROTATION_MAX_BYTES=4194304 \
    RAY_ROTATION_BACKUP_COUNT=1 \
    RAY_worker_niceness=0 \
    RAY_idle_worker_killing_time_threshold_ms=60000 \
    SEGUE_HOME=/state

USER 1000
WORKDIR /workspace
ENTRYPOINT ["tini", "--"]
CMD ["segue-node", "head"]
