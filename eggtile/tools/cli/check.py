"""Test that rules are true, and show a counterexample to each that is not."""

import argparse
import sys
from collections import Counter
from contextlib import ExitStack
from functools import partial

from eggtile.errors import InvalidValue, RuleError
from eggtile.options import Options
from eggtile.tools.cli import complaint, loading


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="a rule file")
    parser.add_argument("--built-in", action="store_true", help="check every built-in rule")
    parser.add_argument(
        "--operations",
        action="append",
        default=[],
        metavar="FILE.py",
        help="run this file, and let rules name its module-level Operations",
    )
    parser.add_argument("--seed", type=int, default=0, help="for other shapes and values")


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
    for path in args.files:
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
