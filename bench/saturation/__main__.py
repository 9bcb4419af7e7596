"""Measures how compiling grows with the graph, and what rules are worth at run time, on Linux.

    python -m bench.saturation                    every family, for a CPU and for a GPU
    python -m bench.saturation --quick --rules mine.egg --math fast
    python -m bench.saturation --families matrices --worth algebra fusion
    python -m bench.saturation --compare old.json new.json

Writes a JSON record, a Markdown page and plots. The exit status is 1 if a case failed.
"""

import argparse
import datetime
import importlib.util
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import eggtile as et
from bench.measure import _version
from bench.saturation import changes, measure, record, report
from bench.saturation.families import ALL, FAMILIES
from bench.saturation.record import Case, Run, Worth
from bench.table import figure
from eggtile.options import MATH, Options
from eggtile.saturate.rulebook import rulebook

PACKAGES = ("egglog", "llvmlite", "numpy", "nvidia-cuda-nvrtc")


def main(argv: list[str] | None = None) -> int:
    options = parse(argv)
    if options.compare:
        print(changes.page(*options.compare), end="")
        return 0
    if options.show:
        print(report.page(options.show), end="")
        return 0
    run, path = Run(setting(options)), options.out
    for row in rows(options, run):
        (run.cases if isinstance(row, Case) else run.worth).append(row)
        run.save(path)
        print(progress(row), file=sys.stderr)
    run.save(path)
    page = report.page(run)
    path.with_suffix(".md").write_text(page, "utf-8")
    print(page)
    written = [path, path.with_suffix(".md")]
    if importlib.util.find_spec("matplotlib"):
        from bench.saturation import plots

        written += plots.draw(run, path.with_suffix(""))
    else:
        print("No plots were drawn: they need `pip install matplotlib`.", file=sys.stderr)
    print(f"Wrote {', '.join(p.name for p in written)} in {path.parent}", file=sys.stderr)
    return int(any(row.failure for row in (*run.cases, *run.worth)))


def rows(options: argparse.Namespace, run: Run) -> Iterator[Case | Worth]:
    setups = [measure.Setup(t, tuple(options.rules), options.math) for t in options.targets]
    for name in options.families if options.only != "worth" else ():
        sizes = ALL[name].sizes[:2] if options.quick else ALL[name].sizes
        sizes = set(options.sizes or sizes) if sizes else ()
        for setup in setups:
            yield from measure.compile_family(
                name, sizes, setup, options.timeout, options.enumerate
            )
    for setup in setups if options.only != "compile" else ():
        if reason := measure.cannot_run(setup.target):
            run.setting[f"Not run on {setup.target}"] = reason
            continue
        less = measure.variants(setup, options.worth)
        for name in options.families:
            size = min(options.sizes) if options.sizes and name in FAMILIES else ALL[name].timed
            yield from measure.time_rules(name, size, setup, less, options.timeout)


def progress(row: Case | Worth) -> str:
    if isinstance(row, Worth):
        return f"{row.name}, without {row.without}: {row.failure or report.worth_text(row)}"
    figures = f"{figure(row.seconds)} s, {figure(row.peak_bytes, 1e-6)} MB"
    return f"{row.name}: {row.failure or figures}"


def setting(options: argparse.Namespace) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpus = len(os.sched_getaffinity(0))
    return {
        "Date": datetime.datetime.now().strftime("%Y-%m-%d %H:%M"),
        "Machine": f"{model[1] if model else platform.machine()}, {cpus} CPUs",
        "Versions": ", ".join([f"Python {platform.python_version()}", *map(_version, PACKAGES)]),
        "Commit": commit(),
        "Math": options.math,
        "Rule files": ", ".join(map(report.cell, options.rules)) or "none",
        "Limits": f"{options.timeout:g} s a case, {options.enumerate:g} s an enumeration",
    }


def commit() -> str:
    command = ["git", "-C", Path(__file__).parent, "describe", "--always", "--dirty"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or "unknown"
    except OSError:
        return "unknown"


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m bench.saturation", None, __doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    several = {"nargs": "+", "action": "extend"}
    add("--families", **several, choices=ALL, metavar="NAME", help=f"of {', '.join(ALL)}")
    add("--targets", **several, metavar="NAME", help="default: host cuda-sm90")
    amount = parser.add_mutually_exclusive_group().add_argument
    amount("--sizes", **several, type=int, metavar="N", help="in place of each family's own")
    amount("--quick", action="store_true", help="the two smallest sizes, and by default no GPU")
    add("--only", choices=("compile", "worth"), help="one half of the run")
    add("--rules", **several, default=[], metavar="FILE", help="your rule files")
    add("--math", choices=MATH, default="reorder")
    add("--worth", **several, metavar="RULE", help="default: each group, and each of your files")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for a case (default: 120)")
    add("--enumerate", type=float, default=5, metavar="SECONDS", help="for a gap (default: 5)")
    add("--out", type=Path, metavar="JSON", help="default: bench/results/saturation.json")
    stored = parser.add_mutually_exclusive_group().add_argument
    stored("--compare", nargs=2, type=_stored, metavar=("OLD", "NEW"), help="what changed")
    stored("--show", type=_stored, metavar="JSON", help="print a run's tables")
    options = parser.parse_args(argv)
    if options.compare or options.show:
        return options

    if min(options.sizes or [1]) < 1:
        parser.error("--sizes takes numbers from 1 up")
    if not (0 < options.timeout <= 1e6 and 0 <= options.enumerate <= 1e6):
        parser.error("--timeout and --enumerate take up to 1e6 seconds, and --timeout more than 0")
    # A partial run has a name of its own, so that it never replaces the one it is held against.
    chosen = ("families", "targets", "sizes", "quick", "only", "rules", "worth")
    partial = options.math != "reorder" or any(getattr(options, name) for name in chosen)
    name = "saturation-selection.json" if partial else "saturation.json"
    options.out = options.out or Path(__file__).parent.parent / "results" / name
    targets = options.targets or (["host"] if options.quick else ["host", "cuda-sm90"])
    options.targets = list(dict.fromkeys(targets))
    options.families = list(dict.fromkeys(options.families or FAMILIES))
    options.rules = list(dict.fromkeys(options.rules))
    try:
        for target in options.targets:
            given = Options(target, rules=options.rules, disable=options.worth or ())
        rulebook(given.rules, given.disable, options.math)
    except et.Error as error:
        parser.error(re.sub(rf"^\S*{re.escape(Path(__file__).name)}:\d+: ", "", str(error)))
    if options.out.suffix != ".json" or options.out.is_dir():
        parser.error(f"--out takes a file whose name ends in .json, not {options.out}")
    try:
        options.out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make the folder {options.out.parent}: {error.strerror}")
    return options


def _stored(path: str) -> Run:
    try:
        return record.load(path)
    except record.NotARun as error:
        raise argparse.ArgumentTypeError(str(error)) from None


if __name__ == "__main__":
    sys.exit(main())
