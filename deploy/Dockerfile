# From the repository's root, with the version of Argo CD that you run:
#   docker build -f deploy/Dockerfile --build-arg ARGOCD_VERSION=v3.4.3 -t REGISTRY/tiphys:0.1.0 .
# To use a binary that deploy/build.sh has made, add `--build-context build=FOLDER_THAT_HOLDS_IT`.
ARG ARGOCD_VERSION=v3.4.3
ARG ARGOCD_IMAGE=quay.io/argoproj/argocd:${ARGOCD_VERSION}
ARG RUST_IMAGE=docker.io/library/rust:1.95-bookworm
ARG MICROMAMBA_IMAGE=docker.io/mambaorg/micromamba:2

FROM ${MICROMAMBA_IMAGE} AS micromamba

FROM ${RUST_IMAGE} AS build
COPY --from=micromamba /bin/micromamba /usr/local/bin/micromamba
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY crates crates
COPY deploy/build.sh deploy/build.sh
RUN deploy/build.sh /

# Argo CD's image supplies the health scripts, argocd-k8s-auth and the entrypoint.
FROM ${ARGOCD_IMAGE}
USER 0
COPY --from=build /tiphys /usr/local/bin/tiphys
# The official chart and manifests start this path. Under that name, tiphys is the controller.
RUN ln -sf /usr/local/bin/tiphys /usr/local/bin/argocd-application-controller && tiphys --version
USER 999
