#!/usr/bin/env bash
# Checks and times eggtile on a GPU machine with no network, in under 10 minutes.
#
#     bench/gpu/all.sh LOGS [STEP...]
#
# It installs what wheels.sh gathered into a temporary folder, then runs the steps named, or all:
#
#     cuda        the GPU tests under cuda-bindings
#     sanitizer   a sample of them under compute-sanitizer, if it is there
#     pycuda      the GPU tests with PyCUDA installed; later steps go first while it is being built
#     bench       python -m bench.gpu $BENCH_ARGS
#     cpu         the other tests
#
# Each step has a share of the time that is left, so what one leaves goes to the rest. LOGS gets
# eight files at most; read summary.txt first. The status is 1 if a step failed or ran out of time.
# Settings: PYTHON (python3), WHEELS (.wheels in the checkout), BUDGET (570 seconds).
set -uo pipefail

declare -A share=([cuda]=20 [sanitizer]=9 [pycuda]=13 [bench]=38 [cpu]=20)
usage() {
    echo "usage: $0 LOGS [cuda] [sanitizer] [pycuda] [bench] [cpu]" >&2
    exit 2
}
(($#)) || usage
logs=$(realpath -m "$1")
shift
steps=("$@")
(($#)) || steps=(cuda sanitizer pycuda bench cpu)
shares=0
for step in "${steps[@]}"; do
    [[ ${share[$step]:-} ]] || usage
    shares=$((shares + share[$step]))
done

root=$(cd "$(dirname "$0")/../.." && pwd)
wheels=$(realpath -m "${WHEELS:-$root/.wheels}")
python=$(command -v "${PYTHON:-python3}") && python=$(realpath -s "$python") || usage
budget=${BUDGET:-570}
if ! compgen -G "$wheels/*.whl" >/dev/null; then
    echo "$wheels has no wheels. Run bench/gpu/wheels.sh where there is a network." >&2
    exit 2
fi
mkdir -p "$logs" && cd "$root" || exit 2
work=$(mktemp -d)
builder=
building() { [[ $builder && $(jobs -rp) == "$builder" ]]; }
trap 'building && kill "$builder"; rm -rf "$work"' EXIT

export PYTHONUNBUFFERED=1 PYTHONPATH=$root:$work/site${PYTHONPATH:+:$PYTHONPATH}
install=("$python" -m pip install --quiet --no-index --no-deps --no-cache-dir)
# With -v a run that is cut short still names each test that it finished.
pytest=("$python" -m pytest -v -ra --tb=short -p no:cacheprovider)
cores=$(nproc)
gpu_workers=$((cores < 8 ? cores : 8))

note() { echo "$*" | tee -a "$logs/summary.txt"; }

# Runs a command until the step's deadline. An interrupt lets pytest print what has failed so far.
limited() {
    local left=$((deadline - SECONDS - 8))
    ((left > 0)) || return 124
    timeout --signal=INT --kill-after=8 "$left" "$@"
}

gpu_tests=(tests/backends/cuda tests/runtime/cuda)
step_cuda() { limited "${pytest[@]}" -n "$gpu_workers" "${gpu_tests[@]}"; }

step_sanitizer() {
    local tests sample=() i
    if ! command -v compute-sanitizer >/dev/null; then
        echo "compute-sanitizer is not on the PATH"
        return 77
    fi
    mapfile -t tests < <(limited "$python" -m pytest -q --collect-only "${gpu_tests[@]}" | grep '^tests/.*::')
    if ((${#tests[@]} == 0)); then
        echo "no tests were collected"
        return 1
    fi
    for ((i = 0; i < ${#tests[@]}; i += (${#tests[@]} + 31) / 32)); do sample+=("${tests[i]}"); done
    # Tests of our error messages make driver calls fail on purpose.
    limited compute-sanitizer --tool memcheck --target-processes all --report-api-errors no \
        --error-exitcode 99 "${pytest[@]}" -n "$gpu_workers" "${sample[@]}"
}

step_pycuda() {
    local only=(-k pycuda)
    local -x PYTHONPATH=$PYTHONPATH:$work/pycuda
    limited tail --pid="$builder" -f /dev/null || {
        echo "PyCUDA was still being built"
        return 124
    }
    limited "$python" -c 'import pycuda.driver as d; d.init()' || {
        echo "PyCUDA does not work: see install.log"
        return 1
    }
    # Where tests carry their driver's name, those of the other driver need not run again.
    limited "$python" -m pytest -q --collect-only "${gpu_tests[@]}" >"$work/tests"
    grep -q '::.*\[.*pycuda' "$work/tests" || only=()
    limited "${pytest[@]}" -n "$gpu_workers" "${only[@]}" "${gpu_tests[@]}"
}

step_bench() {
    local arguments
    read -ra arguments <<<"${BENCH_ARGS:-}"
    limited "$python" -m bench.gpu --out "$logs/bench.json" "${arguments[@]}"
}

step_cpu() { limited "${pytest[@]}" -n "$cores" "${gpu_tests[@]/#/--ignore=}"; }

: >"$logs/summary.txt"
: >"$logs/install.log"
note "$(date -u '+%F %R'), $("$python" -V), $cores cores," \
    "$(timeout 10 nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>&1)"
if ! timeout 60 "${install[@]}" --target "$work/site" "$wheels"/*.whl >>"$logs/install.log" 2>&1; then
    note "install: failed"
    tail "$logs/install.log"
    exit 1
fi

# Installed apart, so that it never appears half way through another step.
if [[ " ${steps[*]} " == *" pycuda "* ]]; then
    (
        mkdir "$work/source" && cd "$work/source" &&
            tar -xf "$wheels"/pycuda-*.tar.gz --strip-components=1 &&
            "$python" configure.py --no-cuda-enable-curand &&
            exec timeout "$budget" "${install[@]}" --no-build-isolation --target "$work/pycuda" .
    ) >>"$logs/install.log" 2>&1 &
    builder=$!
fi

# Without this, tests that fell back on the emulator would pass for a run on the GPU.
failed=0
probe='import numpy as np, eggtile as et
assert et.jit(lambda x: x + 1, target="cuda")(np.ones(3, "float32")).sum() == 6'
if timeout 40 "$python" -c "$probe" >>"$logs/install.log" 2>&1; then
    note "eggtile runs on this GPU"
else
    note "eggtile does NOT run on this GPU, whatever the tests say: see install.log"
    failed=1
fi

for ((n = 0; n < ${#steps[@]}; n++)); do
    if [[ ${steps[n]} == pycuda ]] && ((n + 1 < ${#steps[@]})) && building; then
        steps[n]=${steps[n + 1]} steps[n + 1]=pycuda
    fi
    step=${steps[n]} start=$SECONDS
    deadline=$((start + (budget - start) * share[$step] / shares))
    shares=$((shares - share[$step]))
    "step_$step" >"$logs/$step.log" 2>&1
    status=$?
    case $status in
        0) outcome=ok ;;
        77) outcome=skipped ;;
        124 | 137) outcome="ran out of time" failed=1 ;;
        *) outcome="failed with status $status" failed=1 ;;
    esac
    note "$step: $outcome, $((SECONDS - start)) s: $(tail -n 1 "$logs/$step.log" | cut -c 1-160)"
done

echo
if [[ " ${steps[*]} " == *" bench "* ]]; then
    sed -n '/^## Setting/q; /^## Microseconds/,$p' "$logs/bench.log" | tr -s ' -'
fi
cat "$logs/summary.txt"
exit "$failed"
