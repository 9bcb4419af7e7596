"""What the subcommands that compile a function share: their flags, and the way to a `Program`."""

import argparse
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, InvalidValue
from eggtile.frontends import trace_expression, trace_function
from eggtile.frontends.declarations import Varying
from eggtile.frontends.numpy.outside.trees import map_tree
from eggtile.frontends.numpy.tracing.attempts import parameter_names
from eggtile.frontends.onnx import require_onnx
from eggtile.jit import Jitted, _Dispatcher
from eggtile.options import MATH, Options
from eggtile.program import Program, compile_traced
from eggtile.saving.loading import load, nearest, read, restore
from eggtile.tools.cli import loading, values

_HELP = (
    "a shape (1024x768 is float32; 1024x768:float16; 768:float32; batch,768), a .npy file or a "
    "Python number; name=ARG passes it by name"
)
_SAVED_OPTIONS = ("math", "rules", "disable", "force", "tune", "threads", "trust_rules")


@dataclass(frozen=True)
class Invocation:
    file: str
    plain: Callable[..., Any]  # the function as NumPy runs it
    jitted: Jitted
    args: list[Any]
    kwargs: dict[str, Any]
    program: Program


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "function", metavar="FILE.py:FUNCTION", help="or FILE.onnx, or a saved FILE.eggtile"
    )
    parser.add_argument("args", metavar="ARG", nargs="*", default=[], help=_HELP)
    add = parser.add_argument_group("compiling").add_argument
    pin = "pin a named dimension of an ONNX model (repeatable)"
    add("--dim", metavar="NAME=SIZE", action="append", default=[], help=pin)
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
    trust = "use your rules without testing them"
    add("--trust-rules", action="store_true", default=None, help=trust)


def is_saved(path: str) -> bool:
    return path.lower().endswith(".eggtile")


def is_model(flags: argparse.Namespace) -> bool:
    found: bool = flags.function.lower().endswith(".onnx")
    if flags.dim and not found:
        raise InvalidValue("--dim is for a .onnx file; give the sizes in the arguments' shapes")
    return found


def model(flags: argparse.Namespace, filled: bool) -> tuple[Program, dict[str, Any]]:
    """An ONNX model's program and, if `filled`, all its inputs."""
    require_onnx()
    from eggtile.tools.cli.models import imported

    options = _options(flags, Options())
    outputs, inputs = imported(flags.function, flags.args, flags.dim, filled)
    return compile_traced(trace_expression(outputs), options), inputs


def compiled(flags: argparse.Namespace) -> Invocation:
    """A call to make: arguments that are given as shapes hold random data."""
    args, kwargs, _ = values.arguments(flags.args, filled=True)
    file, plain, options, varying = _function(flags, args, kwargs)
    jitted = Jitted(plain, options, varying)
    with loading.their_code(file):
        return Invocation(file, plain, jitted, args, kwargs, jitted.program(*args, **kwargs))


def program(flags: argparse.Namespace, dense: bool = False) -> tuple[str, Program]:
    """The user's file, and a program for any target. With `dense` it takes arrays in row-major
    order, however those in .npy files lie."""
    if is_model(flags):
        return flags.function, model(flags, filled=False)[0]
    if is_saved(flags.function):
        if flags.args:
            raise InvalidValue(f"{flags.function} knows its inputs; leave out {flags.args[0]}")
        return flags.function, saved(flags, to_run=False)
    args, kwargs, axes = values.arguments(flags.args, filled=False)
    if dense:
        args, kwargs = map_tree(_row_major, (args, kwargs))
    file, plain, options, varying = _function(flags, args, kwargs)
    if axes:  # they replace those that the function was jitted with
        names = dict(enumerate(parameter_names(plain, len(args))))
        varying = Varying({names[k] if isinstance(k, int) else k: v for k, v in axes.items()})
    with loading.their_code(file):
        traced = trace_function(plain, args, kwargs, varying).traced
        return file, compile_traced(traced, options)


def saved(flags: argparse.Namespace, to_run: bool) -> Program:
    """A flag replaces what the file says. Only `to_run` does this machine decide the target."""
    changes = {name: getattr(flags, name) for name in _SAVED_OPTIONS}
    changes = {name: value for name, value in changes.items() if value not in (None, [])}
    changes["operations"] = loading.operations(flags.operations)
    if to_run or flags.target is not None:
        return load(flags.function, flags.target, **changes)
    contents = read(flags.function, flags.function)
    return restore(contents, contents.target or nearest(contents), **changes)


def _row_major(value: Any, name: str) -> Any:
    by_columns = isinstance(value, np.ndarray) and value.flags.fnc
    return np.empty(value.shape, value.dtype) if by_columns else value


def _function(
    flags: argparse.Namespace, args: list[Any], kwargs: dict[str, Any]
) -> tuple[str, Callable[..., Any], Options, Varying | None]:
    file, plain = loading.function(flags.function)
    base, varying = Options(), None
    if isinstance(plain, _Dispatcher):
        base, varying, plain = plain._traces.options, plain._traces.varying, plain._fn
    _check_signature(flags.function, plain, args, kwargs)
    return file, plain, _options(flags, base), varying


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
        trust_rules=flags.trust_rules or base.trust_rules,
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
