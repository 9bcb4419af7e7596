"""Say how a function is compiled, and why.

  eggtile explain model.py:layer 256x768 768x768 768:float32
  eggtile explain model.py:layer x.npy w.npy b.npy --rule strassen --html report.html
  eggtile explain model.onnx --dim batch=1
  eggtile explain layer.eggtile

Nothing is run unless --tune is given, so any target will do.
"""

import argparse
import json
from pathlib import Path

from eggtile.tools.cli import compiling, loading
from eggtile.tools.explain.egraph import form_of


def arguments(parser: argparse.ArgumentParser) -> None:
    compiling.arguments(parser)
    instead = parser.add_argument_group("to print in place of the kernels")
    add = instead.add_mutually_exclusive_group().add_argument
    add("--rule", metavar="NAME", action="append", help="where a rule was used, or why not")
    add("--source", action="store_true", help="the generated code")
    add("--tiles", action="store_true", help="the loop nests that it is generated from")
    add("--stats", action="store_true", help="what the compile cost, as JSON")
    add = parser.add_argument_group("files to write").add_argument
    add("--html", metavar="PATH", help="a report to open in a browser")
    add("--egraph", metavar="PATH", help="the e-graph, as .json or .egg")
    add(
        "--layer",
        choices=("algebra", "schedule"),
        default="algebra",
        help="which e-graph that is (default: algebra)",
    )


def run(args: argparse.Namespace) -> int:
    if args.egraph is not None:
        form_of(Path(args.egraph))  # before the wait
    file, program = compiling.program(args)
    with loading.their_code(file):
        if args.rule:
            text = "\n\n".join(map(program.explain, args.rule))
        elif args.source or args.tiles:
            text = program.source("tiles" if args.tiles else None).rstrip("\n")
        else:
            text = json.dumps(program.stats, indent=2) if args.stats else program.explain()
        if args.egraph is not None:
            program.egraph(args.egraph, args.layer)
        if args.html is not None:
            program.report(args.html)
    print(text)
    return 0
