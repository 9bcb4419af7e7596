"""Times eggtile beside NumPy, PyTorch, torch.compile, XLA and ONNX Runtime, on Linux.

    python -m bench.compare                       the main suite, on every peer
    python -m bench.compare --suite all --scale 10 --grown-from bench/results/all.json
    python -m bench.compare softmax --peers eggtile --against bench/results/main.json

Writes a JSON record, a Markdown page and a chart. The exit status is 1 if eggtile failed on a
workload or gave a wrong result.
"""

import argparse
import os
import sys
from pathlib import Path

from bench import table, targets
from bench.measure import Comparison
from bench.peers import PEERS
from bench.results import OURS, Row, Run, borrow
from bench.variety import VARIETY
from bench.workloads import WORKLOADS

SUITES = {"main": WORKLOADS, "variety": VARIETY}
SIZE_AT_SCALE = {"small": "small", "1": "normal", "10": "large"}


def main(argv: list[str] | None = None) -> int:
    options = parse(argv)
    stored = options.against
    tried = {p for row in stored.rows for p in (*row.times, *row.failures)} if stored else set()
    borrowed = [p for p in PEERS if p in tried - {*options.peers, OURS}]
    options.out.mkdir(parents=True, exist_ok=True)
    record = options.out / f"{options.name}.json"
    with Comparison(options.peers, options.threads, options.rounds) as comparison:
        run = Run(options.size, comparison.setting())
        if borrowed:
            run.setting["Stored figures"] = (
                f"{', '.join(PEERS[p].label for p in borrowed)} from the run of "
                f"{stored.setting['Date']} on {stored.setting['Machine']} "
                f"({stored.setting['Versions']})"
            )
        run.tiny_call = comparison.tiny_call()
        for suite, name in options.selected:
            row = comparison.measure(suite, SUITES[suite][name].at(options.size))
            if stored and (earlier := stored.row(name)):
                borrow(row, earlier, borrowed)
            run.rows.append(row)
            run.save(record)
            print(progress(row), file=sys.stderr)

    page = table.page(run, targets.judge(run, options.grown_from))
    record.with_suffix(".md").write_text(page)
    print(page)
    if any(row.speedup() for row in run.rows):
        from bench import chart  # Matplotlib is needed only when there is a ratio to draw.

        chart.draw(run, record.with_suffix(".png"))
    print(f"Wrote {record.with_suffix('.*')}")
    return int(any(OURS in row.failures for row in run.rows))


def progress(row: Row) -> str:
    times = [f"{peer} {table.figure(time, 1e3)} ms" for peer, time in row.times.items()]
    return f"{row.name}: {', '.join([*times, *(f'{peer} failed' for peer in row.failures)])}"


def parse(argv: list[str] | None) -> argparse.Namespace:
    cpus = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(
        "python -m bench.compare", None, __doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", help="workloads of either suite, in place of a whole suite")
    add("--suite", choices=[*SUITES, "all"], default="main")
    add("--scale", choices=SIZE_AT_SCALE, default="1", help="the amount of work")
    add("--peers", nargs="+", choices=PEERS, default=list(PEERS), help="whom to time")
    add("--against", type=_stored, metavar="JSON", help="a run to take the other peers from")
    add("--grown-from", type=_stored, metavar="JSON", help="a run at scale 1, to judge growth by")
    add("--threads", type=int, default=cpus, help=f"for every peer (default: {cpus})")
    add("--rounds", type=int, default=5, help="turns that each peer takes (default: 5)")
    add("--out", type=Path, default=Path(__file__).parent / "results", metavar="DIR")
    options = parser.parse_args(argv)

    options.size = SIZE_AT_SCALE[options.scale]
    suite_of = {name: suite for suite, workloads in SUITES.items() for name in workloads}
    if unknown := [name for name in options.names if name not in suite_of]:
        parser.error(f"no workload named {', '.join(unknown)}; there are {', '.join(suite_of)}")
    if not 1 <= options.threads <= cpus or options.rounds < 1:
        parser.error(f"--threads takes 1 to {cpus} here, and --rounds at least 1")
    if options.against and options.against.size != options.size:
        parser.error(f"--against is a run at the {options.against.size} size; change --scale")
    if options.grown_from and (options.grown_from.size, options.size) != ("normal", "large"):
        parser.error("--grown-from takes a run at scale 1, and goes with --scale 10")
    names = options.names or [n for n, suite in suite_of.items() if options.suite in (suite, "all")]
    options.selected = [(suite_of[name], name) for name in dict.fromkeys(names)]

    # A partial run has a name of its own, so that it never replaces the one it is held against.
    parts = ["selection" if options.names else options.suite]
    parts += [options.size] if options.size != "normal" else []
    parts += options.peers if set(options.peers) != set(PEERS) else []
    options.name = "-".join(parts)
    return options


def _stored(path: str) -> Run:
    try:
        return Run.load(path)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise argparse.ArgumentTypeError(f"cannot read a run from {path}: {error}") from None


if __name__ == "__main__":
    sys.exit(main())
