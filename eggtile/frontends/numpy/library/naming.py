"""Functions and plain values as terms. A library's function goes by its public name, which is the
one that lasts from release to release."""

import math
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from eggtile.ir.library import Apply, Attribute, Literal, Name, Term

LIBRARIES = ("numpy", "scipy")
_HOMES = ("numpy", "scipy.special", "numpy.random", "random", "operator", "builtins")


def name_of(function: Any) -> Term | None:
    """Of a function, a class or a ufunc, or a method of one of those or of a library's constant."""
    name = getattr(function, "__name__", "")
    for module in _modules(function):
        found = getattr(module, name, None)
        if name and (found is function or ufunc_behind(found) is function):
            return Name(f"{module.__name__}:{name}")
    outer, _, inner = getattr(function, "__qualname__", "").partition(".")
    for module in _modules(function):  # a static method
        if inner and getattr(getattr(module, outer, None), inner, None) is function:
            return Name(f"{module.__name__}:{outer}.{inner}")
    owner = getattr(function, "__self__", getattr(function, "__objclass__", None))
    if owner is not None and not isinstance(owner, types.ModuleType):
        return (term := name_of(owner)) and Attribute(term, name)
    for module in _modules(function):
        for key, value in list(vars(module).items()):
            if value is function and not key.startswith("_"):
                return Name(f"{module.__name__}:{key}")
    return None


def ufunc_behind(function: Any) -> np.ufunc | None:
    """With SCIPY_ARRAY_API set, SciPy wraps some. For NumPy's arrays the wrapper only calls it."""
    if type(function) is types.FunctionType and function.__module__ == "scipy.special":
        wrapped = getattr(function, "__wrapped__", None)
        return wrapped if type(wrapped) is np.ufunc else None
    return None


def _modules(value: Any) -> Iterator[types.ModuleType]:
    """Those that may offer it, the most public first."""
    path = str(getattr(value, "__module__", None) or type(value).__module__).split(".")
    own = [".".join(path[:n]) for n in range(1, len(path) + 1)] if path[0] in LIBRARIES else []
    return (sys.modules[name] for name in (*own, *_HOMES) if name in sys.modules)


def label_of(term: Term) -> str:
    match term:
        case Name(path):
            return path.replace(":", ".").removeprefix("__main__.")
        case Attribute(owner, name):
            return f"{label_of(owner)}.{name}".lstrip(".")
    return ""


def plain_term(x: Any) -> Term | None:
    """Of a value that holds nothing and never changes."""
    kind = type(x)
    if x is Ellipsis:
        return Name("builtins:Ellipsis")
    if x is None or kind in (bool, int, str, bytes) or (kind is float and math.isfinite(x)):
        return Literal(repr(x))
    if kind in (float, complex):
        return _made(kind, repr(x))
    if kind is range:
        return _made(range, x.start, x.stop, x.step)
    if isinstance(x, np.dtype) and x.kind in "biufc":
        return _made(np.dtype, x.str)
    if isinstance(x, np.generic) and x.dtype.kind in "biufcU" and x.itemsize <= 16:
        return _made(kind, x.item())
    return name_of(x) if callable(x) else None


def _made(kind: type, *values: Any) -> Term | None:
    function, *args = map(plain_term, (kind, *values))
    return Apply(function, tuple(filter(None, args))) if function else None
