#!/usr/bin/env bash
# Usage: publish.sh FOLDER REPOSITORY VERSION
# Publishes and signs the tarballs and images in a folder, with the chart, an SBOM and checksums.
# The release on GitHub comes last, so that it never names what failed to be pushed.
set -euo pipefail
folder=$(realpath "$1") repository=${2,,} version=$3
cd "$(dirname "$0")/../.."

assets=$(mktemp -d)
trap 'rm -rf "$assets"' EXIT
cp "$folder/tiphys-$version"-{x86_64,aarch64}-unknown-linux-gnu.tar.gz "$assets"
helm package deploy/chart --destination "$assets"
syft scan file:Cargo.lock --source-name tiphys --source-version "$version" \
    --output "spdx-json=$assets/tiphys-$version.spdx.json"
for arch in amd64 arm64; do
    docker load -i "$folder/images-$arch.tar"
done

# The chart's default tag is the bare version, which is on the first version of Argo CD in the list.
default=(-t "$repository:$version")
for argocd in $(<.github/release/argocd-versions); do
    image=$repository:$version-argocd-$argocd
    docker push "$image-amd64"
    docker push "$image-arm64"
    docker buildx imagetools create -t "$image" "${default[@]}" "$image-amd64" "$image-arm64"
    default=()
    digest=$(docker buildx imagetools inspect "$image" --format '{{json .Manifest.Digest}}' | tr -d '"')
    cosign sign --yes "$repository@$digest"
    echo "$image@$digest" >>"$assets/images.txt"
done

checksums=$(cd "$assets" && sha256sum -- *)
echo "$checksums" >"$assets/SHA256SUMS"
cosign sign-blob --yes --bundle "$assets/SHA256SUMS.sigstore.json" "$assets/SHA256SUMS"
awk -v heading="## $version" '/^## / { inside = $0 == heading; next } inside' CHANGELOG.md |
    gh release create "v$version" --verify-tag --title "Tiphys $version" --notes-file - "$assets"/*
