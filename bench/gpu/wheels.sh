#!/usr/bin/env bash
# Gathers what all.sh installs on a GPU machine with no network.
#
#     bench/gpu/wheels.sh [FOLDER]        (default: .wheels in the checkout, which git ignores)
#
# That machine is taken to be x86-64 Linux with Python $GPU_PYTHON (default: 3.12), the CUDA
# toolkit, PyTorch, cuda-bindings, NVRTC, NumPy, SciPy, llvmlite, ml_dtypes, tqdm, pytest with
# xdist and timeout, and their usual companions. This one needs pip and an x86-64 `strip`.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
folder=${1:-$root/.wheels}
python=${PYTHON:-python3}
limit_mib=55
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

download=("$python" -m pip download --quiet --no-deps --dest "$work/wheels")
platforms=(--platform manylinux2014_x86_64)
for minor in 17 24 27 28 31 34 35 39; do platforms+=(--platform "manylinux_2_${minor}_x86_64"); done

# egglog and what importing it needs, then what PyCUDA needs.
"${download[@]}" --only-binary=:all: --python-version "${GPU_PYTHON:-3.12}" "${platforms[@]}" \
    "egglog>=13.2,<15" black pytokens pathspec platformdirs graphviz opentelemetry-api \
    pytools siphash24 mako
"${download[@]}" --no-binary=pycuda pycuda # It has no wheels, so all.sh builds it.

# Most of egglog's wheel is debugging information.
"$python" -m pip install --quiet --target "$work/tools" wheel
PYTHONPATH=$work/tools "$python" -m wheel unpack --dest "$work/egglog" "$work"/wheels/egglog-*.whl
find "$work/egglog" -name '*.so' -exec strip --strip-debug {} +
rm "$work"/wheels/egglog-*.whl
PYTHONPATH=$work/tools "$python" -m wheel pack --dest-dir "$work/wheels" "$work"/egglog/*

size_mib=$(du -sm "$work/wheels" | cut -f1)
if ((size_mib > limit_mib)); then
    echo "The wheels take $size_mib MiB, over the limit of $limit_mib:" >&2
    du -h "$work"/wheels/* >&2
    exit 1
fi

# Two versions of one package would stop the install, so the last gathering goes.
mkdir -p "$folder"
for file in "$work"/wheels/*; do
    name=${file##*/}
    rm -f "$folder/${name%%-*}"-*.whl "$folder/${name%%-*}"-*.tar.gz
    mv "$file" "$folder"
done
echo "$folder holds $size_mib MiB:"
ls "$folder"
