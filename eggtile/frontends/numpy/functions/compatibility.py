"""The helpers of array-api-compat and array-api-extra that work by masks, which SciPy leans on.

Each would select some elements and put them back. That fuses only as the `where` that it means.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.frontends.numpy.arrays.operands import traced


def _clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    """Unlike NumPy's, it keeps the dtype of `x`."""
    return np.clip(x := traced(x), min, max).astype(x.dtype)


def _apply_where(
    cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None
) -> Any:
    given = (cond, *args) if type(args) is tuple else (cond, args)
    cond, *args = np.broadcast_arrays(*map(traced, given))
    return np.where(cond, f1(*args), fill_value if f2 is None else f2(*args))


_HELPERS: dict[str, dict[str, Any]] = {
    "array_api_compat": {"clip": _clip},
    "array_api_extra": {"apply_where": _apply_where},
}


def helper(function: Any) -> Callable[..., Any] | None:
    """Ours for one of those, whichever package has the copy."""
    packages = str(getattr(function, "__module__", "")).split(".")
    found = next((_HELPERS[name] for name in packages if name in _HELPERS), {})
    return found.get(getattr(function, "__name__", ""))
