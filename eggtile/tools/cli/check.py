"""Test that rules are true, and show a counterexample to each that is not."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import filterfalse

from eggtile.backends.llvm.trial import try_out
from eggtile.errors import Error, InvalidValue, RuleError
from eggtile.options import Options
from eggtile.targets.instructions import dot_instructions
from eggtile.targets.names import is_file
from eggtile.targets.target import Target, obstacle
from eggtile.tools.cli import complaint, loading


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="a rule file, or a machine file with dot instructions",
    )
    parser.add_argument("--built-in", action="store_true", help="check every built-in rule")
    parser.add_argument(
        "--operations",
        action="append",
        default=[],
        metavar="FILE.py",
        help="run this file, and let rules name its module-level Operations",
    )
    parser.add_argument("--seed", type=int, default=0, help="for other shapes and values")


def _instructions(target: Target) -> Iterator[tuple[str, str]]:
    """The outcome for each dot instruction that a machine file adds, and a line that says it."""
    for dot in target.dots:
        if dot not in dot_instructions(target).values():
            outcome, cause = "not exercised", "the target lacks its features or its vectors' width"
        else:
            try:
                try_out(dot, target)
            except InvalidValue as error:
                yield "false", str(error)
                continue
            outcome, cause = "passed", f"it computes {dot.meaning}"
            if why := obstacle(target):
                outcome, cause = "not exercised", f"it compiles, but cannot run here: {why}"
        yield outcome, f"the dot instruction {dot.name} of {target.name}: {outcome}: {cause}"


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from eggtile.tools.check import check, read  # it loads egglog, which --help can do without

    if not (args.files or args.built_in):
        raise InvalidValue("name a rule file to check, or give --built-in")
    operations = Options(operations=loading.operations(args.operations)).operations
    outcomes: Counter[str] = Counter()

    def mistake(error: Exception) -> None:
        tqdm.write(complaint(error), sys.stderr)
        outcomes["mistaken"] += 1

    files: list[tuple[str, str]] = []
    for path in filter(is_file, args.files):
        try:
            for outcome, line in _instructions(Target(path)):
                print(line, flush=True)
                outcomes[outcome] += 1
        except Error as error:
            mistake(error)
    for path in filterfalse(is_file, args.files):
        try:
            (file,) = Options(rules=path).rules
            read([*files, file], operations)  # with the others, whose names it may clash with
            files.append(file)
        except RuleError as error:
            mistake(error)
    progress = partial(tqdm, unit="rule", leave=False, disable=None)  # only on a terminal
    with ExitStack() as stack:
        for path in args.operations:
            stack.enter_context(loading.their_code(path))
        for verdict in check(files, operations, args.built_in, args.seed, progress=progress):
            if verdict.outcome == "mistaken":
                mistake(RuleError(str(verdict)))
                continue
            tqdm.write(str(verdict))
            sys.stdout.flush()
            outcomes[verdict.outcome] += 1
    if not outcomes:
        raise InvalidValue(f"there is no rule in {', '.join(args.files)}")
    if outcomes["mistaken"] < outcomes.total():
        print(", ".join(f"{outcomes[o]} {o}" for o in ("passed", "false", "not exercised")))
    return 2 if outcomes["mistaken"] else int(outcomes["passed"] < outcomes.total())
