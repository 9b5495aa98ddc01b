# Runs the tests beside the latest patch of Argo CD's three newest minor versions, release
# candidates included. A failure shows what a release has changed.
name: Upstream

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  releases:
    runs-on: ubuntu-24.04
    outputs:
      tags: ${{ steps.list.outputs.tags }}
    steps:
      - id: list
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          tags=$(gh release list --repo argoproj/argo-cd --exclude-drafts --limit 60 --json tagName,publishedAt --jq '
            map(select(.tagName | test("^v[0-9]")))
            | group_by(.tagName[1:] | split(".")[:2] | map(tonumber))
            | .[-3:] | map(max_by(.publishedAt).tagName) | tojson')
          echo "tags=$tags" >>"$GITHUB_OUTPUT"

  tests:
    needs: releases
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        tag: ${{ fromJSON(needs.releases.outputs.tags) }}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - name: Download Argo CD and its CRDs
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ matrix.tag }}
        run: |
          cd "$RUNNER_TEMP"
          gh release download "$TAG" --repo argoproj/argo-cd --pattern argocd-linux-amd64 --output argocd
          chmod +x argocd
          mkdir crds
          for kind in application appproject applicationset; do
            gh api "repos/argoproj/argo-cd/contents/manifests/crds/$kind-crd.yaml?ref=$TAG" \
              --header "Accept: application/vnd.github.raw" >"crds/$kind-crd.yaml"
          done
      # Each stock controller gets its own host name, which takes a user namespace.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: cargo test --locked --no-fail-fast
        env:
          TIPHYS_SANDBOX_ARGOCD: ${{ runner.temp }}/argocd
          TIPHYS_SANDBOX_CRDS: ${{ runner.temp }}/crds
