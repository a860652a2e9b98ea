# Build from the repository's root: docker build -f infra/Dockerfile -t keryx .
# For `keryx train`, add --target train.
FROM ghcr.io/astral-sh/uv:0.13.10 AS uv

FROM python:3.11.17-slim-bookworm AS worker
# bubblewrap is the sandbox for agents' code.
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends bubblewrap \
    && rm -r /var/lib/apt/lists/*
RUN --mount=from=uv,source=/uv,target=/usr/local/bin/uv \
    --mount=type=bind,target=/source \
    UV_NO_CACHE=1 sh /source/infra/install.sh /usr/local/bin/python \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /tmp keryx \
    && install -d -o keryx -g keryx /files

ENV PYTHONUNBUFFERED=1 KERYX_LOG_FORMAT=json KERYX_STATUS_ADDRESS=0.0.0.0:9464
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /app
EXPOSE 8400 9464 8300
ENTRYPOINT ["keryx"]
CMD ["--help"]

FROM worker AS train
USER root
# Triton, which torch brings, compiles its GPU launchers as it runs.
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends gcc libc6-dev \
    && rm -r /var/lib/apt/lists/*
RUN --mount=from=uv,source=/uv,target=/usr/local/bin/uv \
    --mount=type=bind,target=/source \
    UV_NO_CACHE=1 sh /source/infra/install.sh /usr/local/bin/python --extra train
USER 10001:10001

# The last stage is the one that is built by default.
FROM worker
