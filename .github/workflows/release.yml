name: Release

# A run by hand builds and swaps, and publishes nothing.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  REPOSITORY: ghcr.io/${{ github.repository_owner }}/tiphys

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    outputs:
      version: ${{ steps.version.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - id: version
        run: |
          version=untagged
          [ "$GITHUB_EVENT_NAME" != push ] || version=$(.github/release/version.sh "$GITHUB_REF_NAME")
          echo "version=$version" >>"$GITHUB_OUTPUT"
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          rust-version: "1.95"

  test:
    uses: ./.github/workflows/ci.yml

  build:
    needs: check
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
      - name: Build the tarball and the images
        env:
          VERSION: ${{ needs.check.outputs.version }}
          ARCH: ${{ matrix.arch }}
        run: |
          tarball=$(deploy/release.sh)
          .github/release/images.sh "$tarball" "$REPOSITORY" "$VERSION" "$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.arch }}
          path: target/dist
          retention-days: 3

  swap:
    needs: [check, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - uses: helm/kind-action@v1
        with:
          install_only: true
      - uses: actions/download-artifact@v4
        with:
          name: dist-amd64
          path: dist
      - name: Swap and roll back on kind
        env:
          VERSION: ${{ needs.check.outputs.version }}
        run: |
          docker load -i dist/images-amd64.tar
          tar -C dist -xzf dist/tiphys-*.tar.gz --strip-components=1
          PATH=$PWD/dist:$PATH .github/release/swap.sh "${REPOSITORY,,}:$VERSION-argocd-v3.4.3-amd64"

  publish:
    if: github.event_name == 'push'
    needs: [check, test, swap]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
      packages: write
      # For signatures without a key.
      id-token: write
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - uses: sigstore/cosign-installer@v3
      - uses: anchore/sbom-action/download-syft@v0
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - name: Publish
        env:
          VERSION: ${{ needs.check.outputs.version }}
          GH_TOKEN: ${{ github.token }}
        run: .github/release/publish.sh dist "$REPOSITORY" "$VERSION"
