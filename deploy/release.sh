#!/usr/bin/env bash
# Builds the release tarball for this machine's platform, and prints its path.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo build --release --locked --package tiphys
target=${CARGO_TARGET_DIR:-target}
binary=$target/release/tiphys
version=$("$binary" --version)
name=tiphys-${version#tiphys }-$(rustc --print host-tuple)

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage/$name" "$target/dist"
cp -R "$binary" LICENSE README.md deploy docs "$stage/$name"
tar -C "$stage" -czf "$target/dist/$name.tar.gz" "$name"
(cd "$target/dist" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "$target/dist/$name.tar.gz"
