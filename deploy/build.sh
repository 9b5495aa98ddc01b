#!/usr/bin/env bash
# Usage: deploy/build.sh FOLDER
# Builds FOLDER/tiphys for this machine's processor. It starts on glibc 2.28, which is that of RHEL 8
# and the OpenShift images built on it, because conda-forge's compiler builds and links against that.
set -euo pipefail
folder=$(realpath -m "${1:?name the folder for the binary}")
cd "$(dirname "$0")/.."

glibc=2.28
processor=$(uname -m)
platform=linux-${processor#x86_}
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")/glibc-$glibc
tools=$target/toolchain/bin/$processor-conda-linux-gnu

if [ ! -x "$tools-gcc" ]; then
    installer=$(type -P micromamba || type -P mamba || type -P conda) ||
        { echo "install micromamba, mamba or conda, which fetches the compiler" >&2 && exit 1; }
    "$installer" create --yes --quiet --override-channels --channel conda-forge \
        --prefix "$target/toolchain" patchelf "gcc_$platform=14" "sysroot_$platform=$glibc" >&2
fi
env CC="$tools-gcc" AR="$tools-ar" "CARGO_TARGET_${processor^^}_UNKNOWN_LINUX_GNU_LINKER=$tools-gcc" \
    CARGO_TARGET_DIR="$target" "${CARGO:-cargo}" build --release --locked --package tiphys

needed=$("$tools-objdump" --private-headers "$target/release/tiphys" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
if ! printf '%s\n' "$needed" "GLIBC_$glibc" | sort -V -C; then
    echo "the binary needs $needed, so it would not start on glibc $glibc" >&2
    exit 1
fi
mkdir -p "$folder"
cp "$target/release/tiphys" "$folder/tiphys"
# The compiler makes it look for libraries in this machine's toolchain, wherever it runs.
"$target/toolchain/bin/patchelf" --remove-rpath "$folder/tiphys"
