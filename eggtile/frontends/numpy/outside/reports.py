"""Printing, warning and logging. They happen at every call, once the values are known."""

from typing import Any

import numpy as np

from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.proxies import Shell, model_of
from eggtile.frontends.numpy.outside.objects import Model, raw_lookup
from eggtile.frontends.numpy.outside.packages import is_trusted
from eggtile.frontends.numpy.outside.trees import map_tree
from eggtile.frontends.numpy.outside.world import World

LEVELS = ("debug", "info", "warning", "error", "critical", "log")


def report(world: World, function: Any, /, *args: Any, **kwargs: Any) -> None:
    shown = [str(x) if isinstance(x, Warning) else map_tree(_as_now, x) for x in args]
    if args and isinstance(args[0], Warning):
        kwargs["category"] = type(args[0])
    world.later(function, *shown, **kwargs)


def _as_now(value: Any, name: str) -> Any:
    """The function may go on to change it."""
    if issubclass(type(value), Shell):
        methods = (raw_lookup(value.__class__, name) for name in ("__str__", "__repr__"))
        followed = type(model_of(value)) is Model and not all(map(is_trusted, methods))
        return str(value) if followed else value
    is_array = isinstance(value, np.ndarray) or (isinstance(value, Array) and not value._scalar)
    return value.copy() if is_array else value
