"""Times eggtile on a GPU beside PyTorch and torch.compile, and judges the targets.

    python -m bench.gpu                         every case, on every peer
    python -m bench.gpu matmul_bf16 --peers eggtile torch
    python -m bench.gpu --predict cuda-sm90     the cost model's figures, with no GPU
    python -m bench.gpu --device cpu            a trial of the harness, on tiny arrays

The JSON record is written after each case, and an interrupted run still prints its table. The
exit status is 1 if eggtile failed on a case or gave a wrong result.
"""

import argparse
import contextlib
import datetime
import os
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

from bench.gpu import report
from bench.gpu.cases import CASES, LAUNCH
from bench.gpu.measure import METHOD, PEERS, Lane, StepError, measure
from bench.gpu.predict import predict
from bench.results import OURS
from bench.worker import WorkerError


def main(argv: list[str] | None = None) -> int:
    options = parse(argv)
    with tempfile.TemporaryDirectory(prefix="eggtile-bench-") as caches:
        variables = {
            "EGGTILE_CACHE_DIR": f"{caches}/eggtile",
            "TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",  # The cases already compile side by side.
        }
        with mock.patch.dict(os.environ, variables):
            if options.predict:
                return predict(options.cases, options.predict, options.explain)
            return compare(options)


def compare(options: argparse.Namespace) -> int:
    options.out.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        lanes = [
            stack.enter_context(Lane(options.device, options.timeout)) for _ in range(options.jobs)
        ]
        try:
            setting, bandwidth = lanes[0].call("describe"), lanes[0].call("copy_bandwidth")
        except (StepError, WorkerError) as error:
            print(f"Cannot use the {options.device} device: {error}", file=sys.stderr)
            return 2
        setting |= {"Date": datetime.datetime.now().strftime("%Y-%m-%d %H:%M"), "Time": METHOD}
        run = report.GpuRun(options.size, setting, copy_bandwidth=bandwidth)
        failed = False
        try:
            for row in measure(lanes, [LAUNCH, *options.cases], options.peers, options.rounds):
                row.floor = row.data_bytes / bandwidth
                if row.name == LAUNCH.name:
                    run.launch, run.tiny_call = row, row.times.get(OURS)
                else:
                    run.rows.append(row)
                failed |= OURS in row.failures
                run.save(options.out)
                print(f"{row.name}: {report.progress(row)}", file=sys.stderr)
        finally:
            print(report.page(run), flush=True)
    print(f"Wrote {options.out}")
    return int(failed)


def parse(argv: list[str] | None) -> argparse.Namespace:
    jobs = max(1, min(8, len(os.sched_getaffinity(0)) // 2))
    parser = argparse.ArgumentParser(
        "python -m bench.gpu", None, __doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", help="cases, in place of all of them")
    add("--predict", metavar="TARGET", help="only compile, for cuda-sm80 or cuda-sm90")
    add("--explain", action="store_true", help="with --predict, print each kernel's schedule")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--size", choices=["full", "small"], help="default: full, or small on the CPU")
    add("--peers", nargs="+", choices=PEERS, default=list(PEERS), help="whom to time")
    add("--rounds", type=int, default=7, help="turns that each peer takes (default: 7)")
    add("--jobs", type=int, default=jobs, help=f"cases that compile at once (default: {jobs})")
    add("--timeout", type=float, default=75, help="seconds until a step has hung (default: 75)")
    add("--out", type=Path, metavar="JSON", help="default: in bench/results")
    options = parser.parse_args(argv)

    if unknown := [name for name in options.names if name not in CASES]:
        parser.error(f"no case named {', '.join(unknown)}; there are {', '.join(CASES)}")
    if min(options.rounds, options.jobs, options.timeout) <= 0:
        parser.error("--rounds, --jobs and --timeout must be positive")
    if options.explain and not options.predict:
        parser.error("--explain goes with --predict")
    options.size = options.size or ("small" if options.device == "cpu" else "full")
    cases = [CASES[name] for name in dict.fromkeys(options.names or CASES)]
    options.cases = [case.small() if options.size == "small" else case for case in cases]
    # eggtile goes first, while no other peer's results lie in freed memory.
    options.peers = [peer for peer in PEERS if peer in options.peers]
    name = f"gpu-{options.device}-{options.size}{'-selection' if options.names else ''}.json"
    options.out = options.out or Path(__file__).parent.parent / "results" / name
    return options


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
