#!/usr/bin/env bash
# Usage: images.sh TARBALL REPOSITORY VERSION ARCH
# Builds an image of the tarball's binary on each version of Argo CD, and saves them beside it.
set -euo pipefail
tarball=$(realpath "$1") repository=${2,,} version=$3 arch=$4
cd "$(dirname "$0")/../.."

binary=$(mktemp -d)
trap 'rm -rf "$binary"' EXIT
tar -C "$binary" -xzf "$tarball" --strip-components=1 "$(basename "$tarball" .tar.gz)/tiphys"

images=()
for argocd in $(<.github/release/argocd-versions); do
    images+=("$repository:$version-argocd-$argocd-$arch")
    docker build -f deploy/Dockerfile --build-context "build=$binary" \
        --build-arg "ARGOCD_VERSION=$argocd" -t "${images[-1]}" .
done
docker save -o "$(dirname "$tarball")/images-$arch.tar" "${images[@]}"
