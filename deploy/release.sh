#!/usr/bin/env bash
# Builds the release tarball for this machine's platform, and prints its path.
set -euo pipefail
cd "$(dirname "$0")/.."

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
deploy/build.sh "$stage"
version=$("$stage/tiphys" --version)
name=tiphys-${version#tiphys }-$(uname -m)-unknown-linux-gnu

dist=${CARGO_TARGET_DIR:-target}/dist
mkdir -p "$stage/$name" "$dist"
cp -R "$stage/tiphys" CHANGELOG.md LICENSE README.md deploy docs "$stage/$name"
tar -C "$stage" -czf "$dist/$name.tar.gz" "$name"
(cd "$dist" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "$dist/$name.tar.gz"
