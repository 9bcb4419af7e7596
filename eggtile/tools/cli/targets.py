"""List the machines that eggtile compiles for, and say which of them run here.

  eggtile targets
  eggtile targets host > mine.toml
  eggtile targets mine.toml

Given a target, it prints every fact of it, as a machine file.
"""

import argparse
import json
import textwrap

from eggtile.errors import Error
from eggtile.targets import Target, device
from eggtile.targets.facts import TABLES
from eggtile.targets.instructions import dot_instructions
from eggtile.targets.names import DEFAULTS, machine_names
from eggtile.targets.target import gpu_obstacle, obstacle, to_facts


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", nargs="?", help="a name, or a machine file")


def run(args: argparse.Namespace) -> int:
    if args.target is not None:
        print(_as_file(Target(args.target)))
        return 0
    rows = [("TARGET", "ARCH", "BITS", "CPU", "VECTORS", "RUNS HERE")]
    rows += map(_row, ["host", *machine_names(), "cuda"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print(f"\nDefaults: {', '.join(f'{arch} is {name}' for arch, name in DEFAULTS.items())}.")
    print("Add -linux, -macos or -windows to a name for another system.")
    return 0


def _row(name: str) -> tuple[str, str, str, str, str, str]:
    try:
        target = Target(name)
    except Error:  # `eggtile targets NAME` gives the cause
        return name, "-", "-", "-", "-", "no: none was found that eggtile can use"
    vectors = "-" if target.gpu else f"{target.registers} x {8 * target.vector_bytes} bits"
    return name, target.arch, str(target.bits), target.cpu, vectors, _runs_here(target)


def _runs_here(target: Target) -> str:
    try:
        if target.gpu:
            reason = gpu_obstacle(target, device.facts(device.current()))
        else:
            reason = obstacle(target)
    except Error:
        reason = "there is no GPU to use"
    return f"no: {reason}" if reason else "yes"


def _as_file(target: Target) -> str:
    """Without its name, which a file takes from its own."""
    facts = to_facts(target)
    lines = [f"# Runs here: {_runs_here(target)}", ""]
    if dots := dot_instructions(target):
        lines.insert(1, f"# Dot instructions: {', '.join(dots)}")
    for key, value in facts.items():
        if key in TABLES:
            lines += ["", f"[{key}]", *(f"{k} = {v!r}" for k, v in value.items())] if value else []
        elif key == "dots":
            for dot in value:
                lines += ["", "[[dots]]", *(f"{k} = {json.dumps(v)}" for k, v in dot.items())]
        elif key != "name":
            text = f"{key} = {json.dumps(value)}"
            lines += textwrap.wrap(text, 100, subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join(lines)
