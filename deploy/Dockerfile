# Built from the repository's root: docker build -f deploy/Dockerfile .

# These two choose the `engine` stage: cpu, cuda, hip or vulkan, and a tag of llama.cpp, or nothing for the newest.
ARG BACKEND=cpu
ARG ENGINE_VERSION=

FROM debian:12.12-slim AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
# A new volume takes the owner and the mode of the folder that it is first mounted on.
RUN groupadd --gid 10001 warmline \
    && useradd --uid 10001 --gid warmline --home-dir /var/lib/warmline --shell /usr/sbin/nologin warmline \
    && install -d -o warmline -g warmline -m 750 /var/lib/warmline /models /keys /kv


FROM base AS build
WORKDIR /src/warmline
# The libraries come first, so that a change to the source does not install them again.
COPY scripts/lib/ scripts/lib/
RUN bash -c 'source scripts/lib/common.sh && source scripts/lib/packages.sh && install_packages build deb'
COPY . .
ARG WARMLINE_JOBS=4
RUN --mount=type=cache,target=/root/.cache/ccache scripts/package.sh


# llama-server, for the workers of docker-compose.yml and for Kubernetes. Its makers' images have the libraries that
# each back end needs, which their archives do not. Only the chosen one is pulled.
FROM ghcr.io/ggml-org/llama.cpp:server${ENGINE_VERSION:+-$ENGINE_VERSION} AS engine-cpu
FROM ghcr.io/ggml-org/llama.cpp:server-cuda${ENGINE_VERSION:+-$ENGINE_VERSION} AS engine-cuda
FROM ghcr.io/ggml-org/llama.cpp:server-rocm${ENGINE_VERSION:+-$ENGINE_VERSION} AS engine-hip
FROM ghcr.io/ggml-org/llama.cpp:server-vulkan${ENGINE_VERSION:+-$ENGINE_VERSION} AS engine-vulkan

FROM engine-${BACKEND} AS engine
# The GPU libraries keep their caches there, and this user has no other home.
ENV HOME=/tmp
# GKE mounts the NVIDIA driver there, and does not tell the loader.
ENV LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64
ENV PATH=$PATH:/usr/local/nvidia/bin
USER 10001:10001
EXPOSE 8080
HEALTHCHECK --start-period=15m CMD ["curl", "-fsS", "http://127.0.0.1:8080/health"]
ENTRYPOINT ["/app/llama-server"]


FROM base AS warmline
COPY --from=build /src/warmline/build/*.deb /tmp/
RUN apt-get update \
    && apt-get install -y --no-install-recommends /tmp/*.deb \
    && rm -rf /var/lib/apt/lists/* /tmp/*.deb
USER 10001:10001
WORKDIR /var/lib/warmline
EXPOSE 8080 9464
HEALTHCHECK --interval=10s --start-period=1m CMD ["curl", "-fsS", "http://127.0.0.1:9464/readyz"]
ENTRYPOINT ["warmline"]
CMD ["serve", "--config", "/etc/warmline/warmline.yaml"]
