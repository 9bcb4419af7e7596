"""Random numbers. A draw made while tracing would be the same at every call of the program."""

import functools
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.state import Trace
from eggtile.frontends.numpy.following.made import invoke


def _is_generator(value: object) -> bool:
    return type(value).__module__.startswith("numpy.random") or isinstance(value, random.Random)


def guarded(function: Any, module: str, trace: Trace) -> Callable[..., Any] | None:
    """For a function that seeds or draws, one that draws only from a seed given in this trace."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if name == "rvs" and module.startswith("scipy.stats"):
        return functools.partial(_sample, trace, function)
    if not _is_generator(owner):
        if function is random.Random or module.startswith("numpy.random"):
            makes = isinstance(function, type) or name == "default_rng"
            owner = None if makes else np.random.random.__self__  # type: ignore[attr-defined]
        else:
            return None
    if owner is None or name == "seed":
        return functools.partial(_seed, trace, function, owner)
    _require_seed(trace, owner)
    return function if isinstance(owner, random.Random) else functools.partial(invoke, function)


def _is_fixed(trace: Trace, seed: object) -> bool:
    return id(seed) in trace.seeded if _is_generator(seed) else seed is not None


def _seed(trace: Trace, function: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    value = invoke(function, *args, **kwargs)
    generator = value if owner is None else owner
    if _is_fixed(trace, next(iter([*args, *kwargs.values()]), None)):
        trace.seeded[id(generator)] = generator
    else:
        trace.seeded.pop(id(generator), None)
    return value


def _sample(trace: Trace, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not _is_fixed(trace, seed := kwargs.get("random_state")):
        _require_seed(trace, seed or np.random.random.__self__)  # type: ignore[attr-defined]
    return invoke(function, *args, **kwargs)


def _require_seed(trace: Trace, generator: object) -> None:
    if id(generator) not in trace.seeded:
        raise Unsupported(
            located(
                "random numbers drawn while tracing would be the same at every call. Draw them "
                "outside and pass them as an argument, or seed a generator inside the function."
            )
        )
