# From the root of the repository:  docker build -f deploy/Dockerfile -t registry.example.com/rollcall:0.1.0 .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin rollcall

FROM debian:bookworm-slim AS tools
ARG HELM=4.2.0 KUSTOMIZE=5.8.1
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl
WORKDIR /tools
RUN arch=$(dpkg --print-architecture) \
 && helm=helm-v$HELM-linux-$arch.tar.gz kustomize=kustomize_v${KUSTOMIZE}_linux_$arch.tar.gz \
 && release=https://github.com/kubernetes-sigs/kustomize/releases/download/kustomize/v$KUSTOMIZE \
 && curl -fsSL --fail-early --remote-name-all "https://get.helm.sh/$helm" "https://get.helm.sh/$helm.sha256sum" \
      "$release/$kustomize" "$release/checksums.txt" \
 && sha256sum --check "$helm.sha256sum" \
 && sha256sum --check --ignore-missing checksums.txt \
 && tar --no-same-owner -xzf "$helm" --strip-components=1 "linux-$arch/helm" \
 && tar --no-same-owner -xzf "$kustomize" kustomize

FROM debian:bookworm-slim
# git and ssh serve git sources. ssh needs its user in /etc/passwd, and tini reaps the helpers of a git that timed out.
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates git openssh-client tini \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 65532 --no-create-home --home-dir /tmp --shell /usr/sbin/nologin rollcall
COPY --from=tools /tools/helm /tools/kustomize /usr/local/bin/
COPY --from=build /src/target/release/rollcall /usr/local/bin/rollcall
USER 65532:65532
ENTRYPOINT ["tini", "--", "rollcall"]
CMD ["controller"]
