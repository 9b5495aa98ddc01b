# From the repository's root, with the version of Argo CD that you run:
#   docker build -f deploy/Dockerfile --build-arg ARGOCD_VERSION=v3.4.3 -t REGISTRY/tiphys:0.1.0 .
ARG ARGOCD_VERSION=v3.4.3

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY crates crates
RUN cargo build --release --locked --package tiphys

# Argo CD's image supplies the health scripts, argocd-k8s-auth and the entrypoint.
FROM quay.io/argoproj/argocd:${ARGOCD_VERSION}
USER 0
COPY --from=build /src/target/release/tiphys /usr/local/bin/tiphys
# The official chart and manifests start this path. Under that name, tiphys is the controller.
RUN ln -sf /usr/local/bin/tiphys /usr/local/bin/argocd-application-controller
USER 999
