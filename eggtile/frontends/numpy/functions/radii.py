"""`abs(z) <= 2` as `z.real**2 + z.imag**2 <= 4`, which takes no root and no scaling.

`hypot` is the rounded root of a sum of squares, so the bound on that sum is the last float whose
root compares as the radius does. The answer is then the same, on the circle too.
"""

import numpy as np

from eggtile.frontends.pairs import known
from eggtile.ir import build
from eggtile.ir.dtypes import FLOAT32, FLOAT64
from eggtile.ir.tensor import Map, Tensor

_MIRRORED = {
    "less": "greater",
    "less_equal": "greater_equal",
    "greater": "less",
    "greater_equal": "less_equal",
}
_RADII = 2.0**-30, 2.0**30  # a square that leaves the range is far from theirs


def without_root(function: str, a: Tensor, b: Tensor) -> Tensor | None:
    """The comparison, if one side is a `hypot` and the other a moderate number."""
    if function not in _MIRRORED or a.dtype not in (FLOAT32, FLOAT64):
        return None
    if b.op == Map("hypot"):
        function, a, b = _MIRRORED[function], b, a
    if a.op != Map("hypot") or b.shape or (radius := known(b)) is None:
        return None
    if not _RADII[0] <= float(radius) <= _RADII[1]:
        return None
    x, y = a.args
    squares = build.map_("fma", x, x, build.map_("multiply", y, y))
    bound = _last_square(radius, np.inf if function in ("less_equal", "greater") else 0)
    found = build.map_(function, squares, build.scalar(bound, a.dtype))
    if function.startswith("greater"):  # an infinite part outweighs a NaN
        for part in a.args:
            found = build.map_("bitwise_or", found, build.map_("isinf", part))
    return found


def _last_square(radius: np.generic, towards: float) -> np.generic:
    """Of the floats whose root is the radius."""
    square: np.generic = np.square(radius)
    while np.sqrt(further := np.nextafter(square, towards)) == radius:
        square = further
    return square
