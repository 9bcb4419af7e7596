"""The `eggtile` command. A subcommand is a module with `arguments(parser)` and `run(args)`.

The subcommands are `run`, `compile`, `explain`, `check`, `rules` and `targets`. The first three get
their program from `compiling.py`, which reads Python files by `loading.py`, ONNX by `models.py`,
and arguments by `values.py`.
"""

import argparse
import importlib
import importlib.metadata
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from eggtile.errors import Error

SUBCOMMANDS = ("run", "explain", "compile", "rules", "check", "targets")
_NEGATIVE = re.compile(r"-(\.?\d|inf$)")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status is 0 for success, 1 for a check that failed, and 2 for a mistake."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            args = _parse(list(sys.argv[1:] if argv is None else argv))
            return int(args.run(args))
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return 128 + signal.SIGPIPE
    except Error as error:
        print(complaint(error), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def complaint(error: Exception) -> str:
    """On one line, and less its place, where that is just the script that started us."""
    starters = "|".join(map(re.escape, {"<unknown>", os.path.basename(sys.argv[0])}))
    message = re.sub(rf"^({starters})(:\d+)?: ", "", str(error))
    return "eggtile: " + " ".join(line.strip() for line in message.splitlines())


def _parse(argv: list[str]) -> argparse.Namespace:
    # An abbreviated flag would break once another began alike.
    parser = _Parser("eggtile", description="A rule-based tensor compiler.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"eggtile {_version()}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in SUBCOMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        text = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command._negative_number_matcher = _NEGATIVE  # argparse's own takes -1e-3 for a flag
        module.arguments(command)
        command.set_defaults(run=module.run)
        if argv[:1] == [name]:  # so that flags may stand between the other arguments
            return command.parse_intermixed_args(argv[1:])
    return parser.parse_args(argv)


def _version() -> str:
    try:
        return importlib.metadata.version("eggtile")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"
