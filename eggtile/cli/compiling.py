"""What the subcommands that compile a function share: their flags, and the way to a `Program`."""

import argparse
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from eggtile.cli import loading, values
from eggtile.errors import InvalidType
from eggtile.jit import Jitted, _Compiled
from eggtile.options import MATH, Options
from eggtile.runtime.program import Program

_HELP = (
    "a shape (1024x768 is float32; 1024x768:float16; 768:float32), a .npy file or a Python "
    "number; name=ARG passes it by name"
)


@dataclass(frozen=True)
class Call:
    file: str
    plain: Callable[..., Any]  # the function as NumPy runs it
    jitted: Jitted
    args: list[Any]
    kwargs: dict[str, Any]
    program: Program


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("function", metavar="FILE.py:FUNCTION")
    parser.add_argument("args", metavar="ARG", nargs="*", default=[], help=_HELP)
    add = parser.add_argument_group("compiling").add_argument
    add("--target", metavar="NAME", help="host (the default), x86-64-v3, cuda-sm90, ...")
    add("--math", choices=MATH, help="which rewrites are admitted (default: reorder)")
    for flag, metavar, meaning in (
        ("--rules", "FILE.egg", "add a rule file"),
        ("--disable", "NAME", "leave out a rule, or the group algebra, fusion or tiling"),
        ("--force", "NAME", "use a rule whatever it costs"),
        ("--operations", "FILE.py", "let rules use the Operations that a file defines"),
    ):
        add(flag, metavar=metavar, action="append", default=[], help=f"{meaning} (repeatable)")
    add("--tune", metavar="SECONDS", type=float, help="spend so long measuring schedules")
    add("--threads", metavar="N", type=int, help="schedule for so many threads")


def compiled(flags: argparse.Namespace, filled: bool) -> Call:
    """With `filled`, arguments that are given as shapes hold random data."""
    args, kwargs = values.arguments(flags.args, filled)
    file, plain = loading.function(flags.function)
    base = Options()
    if isinstance(plain, _Compiled):
        base, plain = plain._variants.options, plain._fn
    _check_signature(flags.function, plain, args, kwargs)
    jitted = Jitted(plain, _options(flags, base))
    with loading.their_code(file):
        return Call(file, plain, jitted, args, kwargs, jitted.program(*args, **kwargs))


def _options(flags: argparse.Namespace, base: Options) -> Options:
    """Those that the function was jitted with. A flag replaces a setting, or adds to a list."""
    threads = flags.threads
    if threads is None and flags.target is None:
        threads = base.threads
    options = Options(
        base.target if flags.target is None else flags.target,
        rules=flags.rules,
        disable={*base.disable, *flags.disable} - {*flags.force} | {*flags.disable},
        math=flags.math or base.math,
        tune=base.tune if flags.tune is None else flags.tune,
        threads=threads,
        node_limit=base.node_limit,
        time_limit=base.time_limit,
        memory_limit=base.memory_limit,
        operations=dict.fromkeys([*base.operations, *loading.operations(flags.operations)]),
        force={*base.force} - {*flags.disable} | {*flags.force},
    )
    options.rules = (
        *base.rules,
        *(r for r in options.rules if r[1] not in dict(base.rules).values()),
    )
    options.schedule = base.schedule
    return options


def _check_signature(name: str, fn: Callable[..., Any], args: list[Any], kwargs: Any) -> None:
    try:
        signature = inspect.signature(fn)
    except (TypeError, ValueError):  # some functions written in C have none
        return
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InvalidType(f"{name}({', '.join(signature.parameters)}): {error}") from None
