"""NumPy's own error, beside a wider reference.

One run may be lucky, so the program also runs on neighbours of its inputs, a few ULP away. Those
are as well or ill conditioned, and round differently. Weights that take differences are left as
they are, since they would no longer cancel exactly.
"""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from fuzz.accuracy.data import safe_range
from fuzz.programs.values import SLACK, require

FACTOR = 48  # times the root mean square of NumPy's errors, of which one may be several times that
_NEIGHBOURS = 7


class Run(NamedTuple):
    narrow: np.ndarray  # as NumPy computes it
    wide: np.ndarray


def has_reference(dtype):
    return np.finfo(np.longdouble).eps < float(ml_dtypes.finfo(dtype).eps) / 1000


def _widened(array):
    return np.asarray(array).astype(np.longdouble if array.dtype == "float64" else float)


def _takes_differences(x):
    return x.ndim == 2 and set(np.unique(x)) - {0} == {-1, 1}


def runs_of_input(x, rng):
    ulps = 4 * float(ml_dtypes.finfo(x.dtype).eps)
    if _takes_differences(x.wide):
        ulps = 0
    shaken = (x.wide * (1 + ulps * rng.uniform(-1, 1, x.shape)) for _ in range(_NEIGHBOURS))
    arrays = [x.array, *(np.asarray(array).astype(x.dtype) for array in shaken)]
    return [Run(array, _widened(array)) for array in arrays]


def runs_of_step(run, operands):
    """`run` computes the step from arrays, and `operands` has the runs of each."""
    found = []
    for each in zip(*operands, strict=True):
        narrow, wide = (np.asarray(run(arrays)) for arrays in zip(*each, strict=True))
        found.append(Run(narrow, wide if wide.dtype == np.longdouble else _widened(wide)))
    return found


def with_rounded_terms(runs, rng):
    """Of a 16-bit factor of a product in float32. Its terms are exact, and short sums of them
    often are, which is more than is promised. So its neighbours take all the bits of a float32."""
    first, *others = runs
    if _takes_differences(first.wide):
        return runs
    ulps = 4 * float(np.finfo(np.float32).eps)
    shaken = (run.wide * (1 + ulps * rng.uniform(-1, 1, run.wide.shape)) for run in others)
    return [first, *(Run(x, _widened(x)) for x in (x.astype(np.float32) for x in shaken))]


def require_in_range(value, may_underflow):
    least, greatest = safe_range(value.dtype)
    sizes = abs(value.wide[np.isfinite(value.wide) & (value.wide != 0)])
    require((sizes < greatest).all() and (may_underflow or (sizes > least).all()))


def allowed_error(runs):
    """For `Value.error`. It is infinite where NumPy's result is not finite."""
    first, info = runs[0], ml_dtypes.finfo(runs[0].narrow.dtype)
    errors = np.array([abs(_widened(narrow) - wide) for narrow, wide in runs])
    largest = errors.max(0)
    typical = largest * np.sqrt(((errors / np.where(largest > 0, largest, 1)) ** 2).mean(0))
    rounding = float(info.eps) * abs(first.wide) + float(info.smallest_subnormal)
    allowed = np.asarray(FACTOR * typical + 8 * rounding, float)
    return np.where(np.isfinite(allowed), allowed / SLACK, np.inf)
