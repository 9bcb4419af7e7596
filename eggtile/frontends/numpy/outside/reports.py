"""Printing, warning and logging. They happen at every call, once the values are known."""

import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.errors import is_users_frame
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.detours import detour_if
from eggtile.frontends.numpy.arrays.proxies import is_shell, model_of, operands
from eggtile.frontends.numpy.arrays.state import is_followed, require_one_way
from eggtile.frontends.numpy.outside.classes import raw_lookup
from eggtile.frontends.numpy.outside.numbers import Number
from eggtile.frontends.numpy.outside.objects import ObjectModel
from eggtile.frontends.numpy.outside.packages import is_trusted
from eggtile.frontends.numpy.outside.trees import map_tree
from eggtile.frontends.numpy.outside.world import Effect, World
from eggtile.frontends.statements import guard
from eggtile.ir import build
from eggtile.ir.dtypes import BOOL

LEVELS = ("debug", "info", "warning", "error", "critical", "log")


def report(world: World, function: Any, /, *args: Any, **kwargs: Any) -> None:
    """`function` may be a variable."""
    if function is warnings.warn and guard() is not None and not is_users_frame(_caller()):
        detour_if(build.scalar(True, BOOL), "a library warns about this data")
        return
    require_one_way("the function prints, warns or logs", "Return the values instead.")
    file = kwargs.get("file") or sys.stdout
    redirected = function is print and not is_shell(file) and file is not world.stdout
    if redirected or (function is warnings.warn and warnings.filters is not world.filters):
        function(*map_tree(known_value, args), **kwargs)  # the traced function catches it itself
        return
    shown = [str(x) if isinstance(x, Warning) else map_tree(_as_now, x) for x in args]
    if args and isinstance(args[0], Warning):
        kwargs["category"] = type(args[0])
    options = {k: v for k, v in np.get_printoptions().items() if v != world.print_options[k]}
    world.reports.append(Effect(_from_here(), (options, function, shown, kwargs)))


def known_value(value: Any, name: str) -> Any:
    """For code that makes text of it at once."""
    if type(value) is Number:
        return value._value()
    if isinstance(value := operands(value), Array):
        value._refuse_text()
    return value


def _caller() -> types.FrameType:
    frame = sys._getframe()
    while frame.f_back and not is_followed(frame.f_code):
        frame = frame.f_back
    return frame


def _from_here() -> Callable[..., None]:
    """Warnings and logs name their caller, so this one claims to be at the user's line."""
    frame = _caller()
    code = (lambda function, args, kwargs: function(*args, **kwargs)).__code__.replace(
        co_filename=frame.f_code.co_filename,
        co_name=frame.f_code.co_name,
        co_firstlineno=frame.f_lineno,
    )
    module = {"__name__": frame.f_globals.get("__name__"), "__builtins__": frame.f_builtins}
    caller = types.FunctionType(code, module)

    def call(options: dict[str, Any], *parts: Any) -> None:
        with np.printoptions(**options):
            caller(*parts)

    return call


def _as_now(value: Any, name: str) -> Any:
    """The function may go on to change it."""
    if is_shell(value):
        methods = (raw_lookup(value.__class__, name) for name in ("__str__", "__repr__"))
        followed = type(model_of(value)) is ObjectModel and not all(map(is_trusted, methods))
        return str(value) if followed else value
    is_array = isinstance(value, np.ndarray) or (isinstance(value, Array) and not value._scalar)
    return value.copy() if is_array else value
