# Built from the repository's root: docker build -f deploy/Dockerfile .
# It builds without BuildKit too. That builder knows no `RUN --mount`, and runs every stage above the one asked for.

# These two choose the `engine` stage: cuda, rocm, vulkan or nothing for the CPU, and a tag of llama.cpp or nothing for
# the newest.
ARG BACKEND=
ARG ENGINE_VERSION=

FROM debian:12.12-slim AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
# A new volume takes the owner and the mode of the folder that it is first mounted on.
RUN groupadd --gid 10001 warmline \
    && useradd --uid 10001 --gid warmline --home-dir /var/lib/warmline --shell /usr/sbin/nologin warmline \
    && install -d -o warmline -g warmline -m 750 /var/lib/warmline /models /keys /kv


# llama-server, for the workers of docker-compose.yml and for Kubernetes. Its makers' images have the libraries that
# each back end needs, which their archives do not.
FROM ghcr.io/ggml-org/llama.cpp:server${BACKEND:+-$BACKEND}${ENGINE_VERSION:+-$ENGINE_VERSION} AS engine
# The GPU libraries keep their caches there, and this user has no other home.
ENV HOME=/tmp
# GKE mounts the NVIDIA driver there, and does not tell the loader.
ENV LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64
ENV PATH=$PATH:/usr/local/nvidia/bin
USER 10001:10001
EXPOSE 8080
HEALTHCHECK --start-period=15m CMD ["curl", "-fsS", "--noproxy", "*", "http://127.0.0.1:8080/health"]
ENTRYPOINT ["/app/llama-server"]


FROM base AS build
# A .deb or an archive of scripts/package.sh, in the repository's root or in build/. Without one, this stage compiles.
ARG PACKAGE=
WORKDIR /src/warmline
# The libraries come first, so that a change to the source does not install them again.
COPY scripts/lib/ scripts/lib/
RUN [ -n "$PACKAGE" ] \
    || bash -c 'source scripts/lib/common.sh && source scripts/lib/packages.sh && install_packages build deb'
COPY . .
ARG WARMLINE_JOBS=4
RUN package=${PACKAGE:-$(scripts/package.sh)} && mkdir /package \
    && case $([ -f "$package" ] && echo "$package") in \
        *.deb) cp "$package" /package/warmline.deb ;; \
        *.tar.gz) tar -xzf "$package" -C /package --strip-components 1 ;; \
        *) echo "error: $package is no warmline_*.deb or warmline-*.tar.gz in the repository's root or in build/." \
            "Give its path from the root." >&2 && false ;; \
    esac


FROM base AS warmline
COPY --from=build /package/ /usr/local/
RUN if [ -f /usr/local/warmline.deb ]; then \
        apt-get update && apt-get install -y --no-install-recommends /usr/local/warmline.deb \
        && rm -rf /var/lib/apt/lists/* /usr/local/warmline.deb; \
    else \
        install -D -m 644 /usr/local/share/warmline/examples/service.yaml /etc/warmline/warmline.yaml; \
    fi \
    && warmline --version \
    || { echo "error: could not install the package. It must be built on Debian 12, for $(uname -m)." >&2 && false; }
USER 10001:10001
WORKDIR /var/lib/warmline
EXPOSE 8080 9464
HEALTHCHECK --interval=10s --start-period=1m CMD ["curl", "-fsS", "--noproxy", "*", "http://127.0.0.1:9464/readyz"]
ENTRYPOINT ["warmline"]
CMD ["serve", "--config", "/etc/warmline/warmline.yaml"]
