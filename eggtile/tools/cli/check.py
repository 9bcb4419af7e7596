"""Test that rules are true, and show a counterexample to each that is not."""

import argparse
from collections import Counter
from contextlib import ExitStack

from eggtile.errors import InvalidValue
from eggtile.options import Options
from eggtile.tools.cli import loading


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
    from eggtile.tools.check import check  # it loads egglog, which --help can do without

    if not (args.files or args.built_in):
        raise InvalidValue("name a rule file to check, or give --built-in")
    options = Options(rules=args.files, operations=loading.operations(args.operations))
    outcomes: Counter[str] = Counter()
    with ExitStack() as stack:
        for file in args.operations:
            stack.enter_context(loading.their_code(file))
        for verdict in check(options.rules, options.operations, args.built_in, args.seed):
            print(verdict, flush=True)
            outcomes[verdict.outcome] += 1
    if not outcomes:
        raise InvalidValue(f"there is no rule in {', '.join(args.files)}")
    print(", ".join(f"{outcomes[o]} {o}" for o in ("passed", "false", "not exercised")))
    return int(outcomes["passed"] < outcomes.total())
