"""Whether a change alters generated code: the suites, compiled by this tree and by a revision.

    python -m bench.codegen                       # against HEAD
    python -m bench.codegen main~3 --only softmax --only 'cuda.*named'

A listing holds a program's kernels, as `explain()` gives them, and the code of each variant. They
are kept in build/codegen, so a revision is compiled only once. The exit status is 1 if any differ.
"""

import argparse
import difflib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

import eggtile as et
from bench import dimensions
from bench.gpu.cases import CASES
from bench.suite import Workload
from bench.variety import VARIETY
from bench.workloads import WORKLOADS

ROOT = Path(__file__).parent.parent
LISTINGS = ROOT / "build" / "codegen"
CPUS = ("x86-64-v3", "x86-64-v4", "aarch64-neoverse-v1")
GPUS = ("cuda-sm80", "cuda-sm90")
SHOWN_LINES = 30  # of each difference


def programs() -> Iterator[tuple[str, Callable[[], et.Program]]]:
    """Each listing's name, and a function that compiles its program."""
    suites = {"main": WORKLOADS, "variety": VARIETY}
    for target in CPUS:
        for suite, workloads in suites.items():
            for name, workload in workloads.items():
                yield f"{target}.{suite}.{name}", partial(_compiled, workload, target)
    for target in GPUS:
        for name, case in CASES.items():
            yield f"{target}.gpu.{name}", partial(case.program, target)
    for target in (CPUS[0], GPUS[-1]):
        for name, (fn, shapes, _) in dimensions.PROGRAMS.items():
            yield f"{target}.named.{name}", partial(dimensions.compiled, fn, shapes, target)


def _compiled(workload: Workload, target: str) -> et.Program:
    inputs = [et.tensor(name, shape, workload.dtype) for name, shape in workload.inputs.items()]
    weights = map(et.constant, workload.data()[1]) if workload.weights else ()
    return et.optimize(workload.fn(np, *inputs, *weights), target)


def listing(program: et.Program) -> str:
    sources = (code.executable.source for code in program._compiled.versions)
    parts = (p for p in program.explain().split("\n\n") if not p.startswith(("step ", "rival ")))
    return "\n\n".join([*parts, *sources])


def write_listings(folder: Path, names: list[str]) -> None:
    """By whichever `eggtile` this process has imported."""
    folder.mkdir(parents=True, exist_ok=True)
    makers = dict(programs())
    for name in tqdm(names, desc=folder.name[:12], disable=None):
        (folder / name).write_text(listing(makers[name]()), encoding="utf-8")


def listings_at(revision: str, names: list[str]) -> Path:
    """The folder of a revision's listings. Those it lacks come from its package, on our suites."""
    commit = _git("rev-parse", "--verify", f"{revision}^{{commit}}").decode().strip()
    folder = LISTINGS / commit
    if missing := [name for name in names if not (folder / name).exists()]:
        with tempfile.TemporaryDirectory() as tree:
            package = _git("archive", commit, "eggtile")
            subprocess.run(["tar", "-x"], input=package, cwd=tree, check=True)
            shutil.copytree(ROOT / "bench", Path(tree, "bench"))
            command = [sys.executable, "-m", "bench.codegen", "--write", str(folder), *missing]
            subprocess.run(command, cwd=tree, env=os.environ | {"PYTHONPATH": tree}, check=True)
    return folder


def _git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout


def difference(before: Path, after: Path) -> list[str]:
    old, new = (path.read_text(encoding="utf-8").splitlines() for path in (before, after))
    return list(difflib.unified_diff(old, new, str(before), str(after), n=1, lineterm=""))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("revision", nargs="?", default="HEAD")
    parser.add_argument(
        "--only", action="append", metavar="PATTERN", help="searched for in target.suite.program"
    )
    parser.add_argument("--write", nargs="+", help=argparse.SUPPRESS)  # a folder, and names
    arguments = parser.parse_args()
    if arguments.write:
        write_listings(Path(arguments.write[0]), arguments.write[1:])
        return 0

    wanted = re.compile("|".join(arguments.only or []))
    names = [name for name, _ in programs() if wanted.search(name)]
    if not names:
        parser.error("no program has such a name")
    before, after = listings_at(arguments.revision, names), LISTINGS / "tree"
    write_listings(after, names)
    changed = 0
    for name in names:
        if lines := difference(before / name, after / name):
            changed += 1
            print(*lines[:SHOWN_LINES], "", sep="\n")
    print(f"{changed} of {len(names)} listings differ from those of {arguments.revision}.")
    return int(changed > 0)


if __name__ == "__main__":
    sys.exit(main())
