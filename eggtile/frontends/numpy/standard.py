"""The namespace of the array API standard, for code that is given an expression.

NumPy's own functions serve, as they hand a traced array to us. But its constructors cannot know
that one is wanted, and a plain array can be neither written with traced values nor indexed by them.
So those make traced arrays here. Under `jit` they are followed, and the namespace is NumPy itself.
"""

import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.frontends.numpy.arrays.array import Array, dispatch
from eggtile.frontends.numpy.arrays.operands import implements, is_traced
from eggtile.frontends.numpy.arrays.state import ACTIVE
from eggtile.frontends.numpy.functions.queries import check_device

_CONSTRUCTORS = """
    arange asarray empty empty_like eye full full_like ones ones_like zeros zeros_like
"""


class _Namespace(types.ModuleType):
    """One of NumPy's modules, with some functions of its own."""

    def __init__(self, name: str, base: types.ModuleType, **own: Any) -> None:
        super().__init__(name, __doc__)
        vars(self).update(own, _base=base)

    def __getattr__(self, name: str) -> Any:
        if name == "special" and self._base is np and "scipy.special" in sys.modules:
            return _Special()  # SciPy looks for its ufuncs here
        if name.startswith("__") and not name.startswith("__array"):
            raise AttributeError(name)
        return getattr(self._base, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._base.__all__})


class _Special:
    def __getattr__(self, name: str) -> Any:
        """Without the wrapper that has asked for it."""
        return inspect.unwrap(getattr(sys.modules["scipy.special"], name))


def _constructor(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def construct(*args: Any, device: Any = None, **kwargs: Any) -> Any:
        check_device(device)
        return dispatch(function, function.__name__, *args, **kwargs)

    return construct


_asarray = _constructor(np.asarray)


def _made(function: Callable[..., Any]) -> Callable[..., Any]:
    """For one that NumPy can run, unless an argument is traced."""

    @functools.wraps(function)
    def make(*args: Any, device: Any = None, **kwargs: Any) -> Any:
        check_device(device)
        if is_traced(args):
            return dispatch(function, function.__name__, *args, **kwargs)
        return _asarray(function(*args, **kwargs), copy=True)

    return make


def _of_dtype(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda type, /: function(type.dtype if isinstance(type, Array) else type)


def _frequencies(function: Callable[..., Any]) -> Callable[..., Any]:
    def frequencies(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Any:
        return _asarray(function(n, d), dtype, device=device, copy=True)

    return frequencies


# These three differ from NumPy's in the standard.


def _sort(x: Any, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Any:
    if not descending:
        return np.sort(x, axis, stable=stable)
    return np.flip(np.sort(np.flip(x, axis), axis, stable=stable), axis)


def _argsort(x: Any, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Any:
    if not descending:
        return np.argsort(x, axis, stable=stable)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=stable), axis)


def _pinv(x: Any, /, *, rtol: Any = None) -> Any:
    return np.linalg.pinv(x, rtol=rtol)


NAMESPACE = _Namespace(
    "eggtile.array_api",
    np,
    **{name: _constructor(getattr(np, name)) for name in _CONSTRUCTORS.split()},
    linspace=_made(np.linspace),
    from_dlpack=_made(np.from_dlpack),
    finfo=_of_dtype(np.finfo),
    iinfo=_of_dtype(np.iinfo),
    sort=_sort,
    argsort=_argsort,
    linalg=_Namespace("eggtile.array_api.linalg", np.linalg, pinv=_pinv),
    fft=_Namespace(
        "eggtile.array_api.fft",
        np.fft,
        fftfreq=_frequencies(np.fft.fftfreq),
        rfftfreq=_frequencies(np.fft.rfftfreq),
    ),
)


@implements(np.ndarray.__array_namespace__)
def namespace(a: Array, /, *, api_version: str | None = None) -> types.ModuleType:
    np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
    return np if ACTIVE.get() else NAMESPACE
