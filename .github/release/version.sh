#!/usr/bin/env bash
# Usage: version.sh TAG
# Prints the version that a tag such as v1.2.3 releases, if the crates, chart and changelog agree.
set -euo pipefail
cd "$(dirname "$0")/../.."
version=${1#v}

expect() {
    grep -qxF -- "$2" "$1" || { echo "$1 has no line '$2': change it, and tag again" >&2 && exit 1; }
}
expect Cargo.toml "version = \"$version\""
expect deploy/chart/Chart.yaml "version: $version"
expect deploy/chart/Chart.yaml "appVersion: $version"
expect CHANGELOG.md "## $version"
echo "$version"
