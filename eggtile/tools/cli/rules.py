"""List the rules, each with its class, its place and its equation.

  eggtile rules --class fast
  eggtile rules --match matmul --source
  eggtile rules mine.egg

Given files, it lists just theirs. Otherwise it lists the built-in ones, and last those of the
class `pass`, which are in no rule file.
"""

import argparse
import textwrap

from eggtile.options import Options
from eggtile.saturate.commands import RULESETS
from eggtile.saturate.rulebook import GROUPS, PASSES, catalogue, is_optional
from eggtile.tools.cli import loading
from eggtile.tools.explain.verdict import brief

_PASS = "pass"


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="*", default=[], help="a rule file")
    parser.add_argument(
        "--class",
        dest="classes",
        metavar="NAME",
        action="append",
        choices=[*dict.fromkeys([*GROUPS, *RULESETS, _PASS])],
        help="only this class or group: %(choices)s (repeatable)",
    )
    parser.add_argument(
        "--match", metavar="TEXT", default="", help="only those with this in their entry or text"
    )
    parser.add_argument("--source", action="store_true", help="print each rule's text too")
    parser.add_argument(
        "--operations",
        metavar="FILE.py",
        action="append",
        default=[],
        help="the Operations that the rules name (repeatable)",
    )


def run(args: argparse.Namespace) -> int:
    options = Options(rules=args.files, operations=loading.operations(args.operations))
    classes = {c for name in args.classes or RULESETS for c in GROUPS.get(name, [name])}
    rules = {  # the two halves of a birewrite are one entry
        (rule.name, rule.where): rule
        for rule in catalogue(options.rules, options.operations)
        if rule.built_in != bool(args.files)
        and rule.ruleset in classes
        and args.match.casefold() in f"{rule.where} {rule.comment} {rule.source}".casefold()
    }
    passes = {
        name: meaning
        for name, meaning in PASSES.items()
        if not args.files
        and (not args.classes or _PASS in classes)
        and args.match.casefold() in f"{name} {meaning}".casefold()
    }
    width = max(map(len, [*(name for name, _ in rules), *passes]), default=0)
    for rule in sorted(rules.values(), key=lambda rule: rule.built_in and not is_optional(rule)):
        print(f"{rule.name:{width}}  {rule.ruleset:8} {rule.where}")
        texts = [rule.comment or brief(rule)]
        for text in filter(None, [rule.comment, rule.source] if args.source else texts):
            lines = textwrap.wrap(text, 96, break_on_hyphens=False, break_long_words=False)
            print(*(f"    {line}" for line in lines), sep="\n")
    for name, meaning in passes.items():
        print(f"{name:{width}}  {_PASS:8} built in\n    {meaning}")
    return 0
