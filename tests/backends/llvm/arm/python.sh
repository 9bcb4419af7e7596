#!/usr/bin/env bash
# Python for AArch64, under qemu, with all that eggtile's tests need. There `host` is an ARM machine.
#
#   tests/backends/llvm/arm/python.sh -m pytest tests/test_traps.py
#   QEMU_CPU=cortex-a53 tests/backends/llvm/arm/python.sh -m eggtile targets
#
# The first run unpacks Debian's arm64 Python and the AArch64 wheels into .venv-arm. It needs apt
# and qemu-user but not root, and changes nothing outside that folder.
set -euo pipefail
self=$(readlink -f "$0")
checkout=${self%/tests/backends/llvm/arm/*}
root=${ARM_VENV:-$checkout/.venv-arm}

unpack_python() {
    mkdir -p "$root"/apt/{lists/partial,archives/partial} "$root/system"
    : >"$root/apt/status"
    local apt=(
        apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State::Lists="$root/apt/lists" -o Dir::State::status="$root/apt/status"
        -o Dir::Cache="$root/apt" -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)"
    )
    "${apt[@]}" update
    "${apt[@]}" install -y --download-only --no-install-recommends python3 libstdc++6
    for package in "$root"/apt/archives/*.deb; do dpkg -x "$package" "$root/system"; done
    [ -e "$root/system/lib" ] || ln -s usr/lib "$root/system/lib"
    rm -r "$root/apt"
}

install_wheels() {
    local version glibc wanted
    version=$(readlink "$root/system/usr/bin/python3")
    glibc=(--platform=manylinux{2014,_2_{17,24,26,27,28,31,34,35,36}}_aarch64)
    mapfile -t wanted < <("${PYTHON:-python3}" -c '
import sys, tomllib
project = tomllib.load(open(sys.argv[1], "rb"))["project"]
for name in project["dependencies"] + project["optional-dependencies"]["test"]:
    if not name.startswith("eggtile"):
        print(name)' "$checkout/pyproject.toml")
    "${PYTHON:-python3}" -m pip install -qq --upgrade --no-warn-conflicts --target "$root/wheels" \
        "${glibc[@]}" --python-version "${version#python}" --only-binary :all: "${wanted[@]}"
}

if ! qemu=$(command -v qemu-aarch64); then
    qemu=/usr/bin/qemu-aarch64 # a test may have emptied PATH
    [ -x "$qemu" ] || { echo "qemu-aarch64 is missing. Install qemu-user." >&2 && exit 2; }
fi
if [ ! -e "$root/ready" ]; then
    unpack_python >&2
    install_wheels >&2
    touch "$root/ready"
fi

# This script stands as sys.executable, so that child processes are emulated too.
export ARM_VENV=$root PYTHONHOME=$root/system/usr QEMU_CPU=${QEMU_CPU:-neoverse-n1}
export PYTHONPATH=$checkout:$root/wheels
exec "$qemu" -L "$root/system" -0 "$self" "$root/system/usr/bin/python3" "$@"
