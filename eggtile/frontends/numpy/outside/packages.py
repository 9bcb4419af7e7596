"""Whose code is followed, and whose is trusted to do no more than compute its result."""

import re
import types
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located

# These run as they are, on plain values. Any other package's Python is followed like the user's.
NUMERIC = frozenset({"numpy", "scipy", "ml_dtypes", "pandas", "xarray"})
_STANDARD = """
    abc array ast bisect builtins cmath codecs collections collections_abc contextlib copy copyreg
    dataclasses datetime decimal enum fractions functools hashlib heapq inspect itertools json
    keyword math numbers operator pickle pprint re reprlib statistics string struct textwrap types
    typing unicodedata warnings weakref zlib
"""
TRUSTED = NUMERIC | {"eggtile", *_STANDARD.split()}
# Their objects are asked at each call, and not looked into.
ASKED = NUMERIC | {"torch", "weakref", "re", "builtins", "array"}
OPAQUE = TRUSTED | {"random", "logging", "threading", "queue", "pathlib"}
# SciPy's compiled classes that do not say whose they are.
_UNNAMED = {"SuperLU": "scipy.sparse.linalg", "fortran": "scipy.linalg"}

# The functions of trusted packages that use files, the clock or settings, or that run text.
_IMPURE = re.compile(
    r"open(_.*)?|input|eval|exec|compile|globals|breakpoint|help|now|utcnow|today"
    r"|load(txt|mat|_.*)?|save(txt|z|z_compressed|mat|_.*)?|dump|(from|to)file|genfromtxt|memmap"
    r"|read(_.*)?|write|mm(read|write)|seterr(call)?|setbufsize|set_(printoptions|option)"
    r"|[gs]et_(state|bit_generator)|to_(csv|excel|json|netcdf|parquet|pickle|sql|zarr)"
)


def module_of(value: Any) -> str:
    """The module that defines a function, a class, or an object's class."""
    kind = type(value)
    if kind is types.FunctionType:  # its `__module__` may be that of what it wraps
        return str(value.__globals__.get("__name__"))
    if kind in (types.BuiltinMethodType, types.MethodWrapperType):
        owner = value.__self__
        named = getattr(value, "__module__", None)
        cls = owner if isinstance(owner, type) else type(owner)
        return str(named or _UNNAMED.get(cls.__name__, cls.__module__))
    if kind in (types.MethodDescriptorType, types.WrapperDescriptorType):
        return str(value.__objclass__.__module__)
    cls = value if issubclass(kind, type) else kind
    if cls.__module__ == "builtins" and cls.__name__ in _UNNAMED:
        return _UNNAMED[cls.__name__]
    if cls.__module__ == "builtins" and is_python(cls):  # it was defined by `exec`
        return "__main__"
    if kind is np.ufunc or not callable(value):
        return kind.__module__
    return str(getattr(value, "__module__", None) or kind.__module__)


def package_of(value: Any) -> str:
    return module_of(value).partition(".")[0].lstrip("_") or "__main__"


def is_trusted(value: Any) -> bool:
    package = package_of(value)
    return package in TRUSTED or package.startswith("namedtuple_")


def is_impure(function: Any) -> bool:
    """Of a trusted package's function."""
    name = str(getattr(function, "__name__", ""))
    if package_of(function) == "scipy" and name in ("errstate", "set_backend", "skip_backend"):
        return True
    return bool(_IMPURE.fullmatch(name)) and (name, package_of(function)) != ("compile", "re")


def is_users(cls: type) -> bool:
    """Whether a class is one to look into."""
    return is_python(cls) and package_of(cls) not in OPAQUE


def is_python(cls: type) -> bool:
    """Whether it was made by a class statement, so that it has no state but attributes."""
    made_at_run_time, immutable = 1 << 9, 1 << 8
    if not cls.__flags__ & made_at_run_time or cls.__flags__ & immutable:
        return False
    return not isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)


def unknown(name: str) -> Unsupported:
    return Unsupported(
        located(
            f"{name}() may give another result at each call, or change something, and tracing "
            "cannot see into it. Call it outside the jitted function, and pass the result in."
        )
    )
