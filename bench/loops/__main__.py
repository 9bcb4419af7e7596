"""Times whole programs under `jit`, beside NumPy, Numba and JAX, on Linux.

    python -m bench.loops                       the programs with loops, on every peer
    python -m bench.loops --suite everyday --peers eggtile jax
    python -m bench.loops waves kalman --peers eggtile numba
    python -m bench.loops --scaling             eggtile alone, at ten times each loop's count

The exit status is 1 if eggtile failed on a program or gave a wrong result.
"""

import argparse
import os
import sys
from pathlib import Path

from bench.compare import progress
from bench.loops import report
from bench.loops.measure import Race, growth
from bench.loops.runner import LABELS
from bench.loops.suite import PROGRAMS, SUITES
from bench.results import OURS, Run


def main(argv: list[str] | None = None) -> int:
    options = parse(argv)
    names = options.names or [n for n, x in PROGRAMS.items() if x.suite in SUITES[options.suite]]
    if options.scaling:
        grown = [growth(name, options.threads) for name in names if PROGRAMS[name].scales]
        print(report.scaling_page(grown))
        return int(any(each.failure for each in grown))
    is_whole = not options.names and set(options.peers) == set(LABELS)
    record = options.out / f"{options.suite}{'' if is_whole else '-selection'}.json"
    options.out.mkdir(parents=True, exist_ok=True)
    with Race(options.peers, options.threads, options.rounds) as race:
        run = Run("normal", race.setting())
        for name in names:
            run.rows.append(race.measure(name))
            run.save(record)
            print(progress(run.rows[-1]), file=sys.stderr)
    record.with_suffix(".md").write_text(page := report.page(run))
    print(f"{page}\nWrote {record.with_suffix('.*')}")
    return int(any(OURS in row.failures for row in run.rows))


def parse(argv: list[str] | None) -> argparse.Namespace:
    cpus = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(
        "python -m bench.loops", None, __doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", help="programs, in place of a suite")
    add("--suite", choices=SUITES, default="loops")
    add("--peers", nargs="+", choices=LABELS, default=[*LABELS], help="whom to time")
    add("--scaling", action="store_true", help="for the programs that have a count to scale")
    add("--threads", type=int, default=cpus, help=f"for every peer (default: {cpus})")
    add("--rounds", type=int, default=5, help="turns that each peer takes (default: 5)")
    add("--out", type=Path, default=Path(__file__).parents[1] / "results", metavar="DIR")
    options = parser.parse_args(argv)
    if unknown := [name for name in options.names if name not in PROGRAMS]:
        parser.error(f"no program named {', '.join(unknown)}; there are {', '.join(PROGRAMS)}")
    if not 1 <= options.threads <= cpus or options.rounds < 1:
        parser.error(f"--threads takes 1 to {cpus} here, and --rounds at least 1")
    return options


if __name__ == "__main__":
    sys.exit(main())
