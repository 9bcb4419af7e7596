"""Test that rules are true, and show a counterexample to each that is not."""

import argparse
import runpy
import traceback
from collections import Counter

from eggtile.errors import Error, InvalidValue
from eggtile.operation import Operation
from eggtile.options import Options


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
    from eggtile.check import check  # it loads egglog, which --help can do without

    if not (args.files or args.built_in):
        raise InvalidValue("name a rule file to check, or give --built-in")
    operations = [operation for path in args.operations for operation in _operations(path)]
    options = Options(rules=args.files, operations=operations)
    outcomes: Counter[str] = Counter()
    for verdict in check(options.rules, options.operations, args.built_in, args.seed):
        print(verdict, flush=True)
        outcomes[verdict.outcome] += 1
    if not outcomes:
        raise InvalidValue(f"there is no rule in {', '.join(args.files)}")
    print(", ".join(f"{outcomes[o]} {o}" for o in ("passed", "false", "not exercised")))
    return int(outcomes["passed"] < outcomes.total())


def _operations(path: str) -> list[Operation]:
    try:
        names = runpy.run_path(path)
    except Error:
        raise
    except Exception as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
        where = f"{path}:{lines[-1]}" if lines else path
        raise InvalidValue(f"{where}: {type(error).__name__}: {error}") from None
    if not (found := [value for value in names.values() if isinstance(value, Operation)]):
        raise InvalidValue(f"{path} has no eggtile.Operation at module level")
    return list(dict.fromkeys(found))
