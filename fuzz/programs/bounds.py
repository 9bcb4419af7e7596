"""How the error of a step follows from its operands', and which steps cannot be judged."""

import itertools

import ml_dtypes
import numpy as np

from eggtile.ir.dtypes import HALVES, carrier
from fuzz.programs.values import distance, require

MOVES = "moves"  # it copies elements, and adds no error
SELECTS = "selects"  # the same, but which of 0.0 and -0.0 it picks is open
JUMPS = "jumps"  # it is exact, and needs exact operands
ROUNDS = "rounds"  # one IEEE operation
SMOOTH = "smooth"  # within 4 ULP
ROUGH = "rough"  # within 4 ULP, and it needs exact operands
SUMS = "sums"  # linear in each operand
SCANS = "scans"  # the same, but it may round to 16 bits after every term
SPREADS = "spreads"  # var or std
FORMULA = "formula"  # any continuous function of finite floats, judged against the largest element


def finite_size(x):
    return np.where(np.isfinite(x), abs(x), 0)


def bound(law, run, operands, result, terms, fast):
    """The error of `result`, a Value, or None if it is exact. `run` gives it for other operands.

    If `fast`, no arithmetic is exact, and a product may mix the errors of its elements.
    """
    exact = all(x.error is None for x in operands)
    require(exact or (result.floating and law not in (JUMPS, ROUGH)))
    if law == SELECTS and any(map(_has_negative_zero, operands)):
        require(not (result.wide == 0).any())
    rounds_alike = law == ROUNDS and not fast
    if not result.floating or (exact and (law in (MOVES, SELECTS, JUMPS) or rounds_alike)):
        return None

    def wide(arrays):
        return np.asarray(run(arrays), float)

    ideal = wide([x.wide for x in operands])
    require(ideal.shape == result.shape)
    if law in (MOVES, SELECTS):
        return np.asarray(_drift(wide, operands, ideal))
    info = ml_dtypes.finfo(result.dtype)
    unit, tiny = float(np.finfo(carrier(result.dtype)).eps), float(info.smallest_subnormal)
    half, top = 1.5 * float(info.eps) * (result.dtype in HALVES), float(info.max)
    if law in (SUMS, SCANS):
        size = wide([finite_size(x.wide) + x.bound for x in operands])
        drift = abs(size - wide([finite_size(x.wide) for x in operands]))
        size, drift = abs(np.nan_to_num(size)), np.nan_to_num(drift)
        require((size < top / 2).all())
        # An infinity times a number that may have either sign
        require(len(operands) == 1 or np.isfinite(ideal).all() or not drift.any())
        size = size.max(initial=0) if fast else size
        rounding = ((terms + 4) * unit + half * (terms if law == SCANS else 1)) * size
        rounding = rounding + (terms + 1) * tiny
    elif law == SPREADS:
        (x,) = operands
        largest = abs(x.wide).max(initial=0)
        require(largest < 1e6)
        shift = 2 * x.bound.max(initial=0) + (terms + 8) * unit * largest
        drift, rounding = shift * (1 + 4 * largest + shift), half * abs(ideal) + tiny
    elif law == FORMULA:
        size = np.max([1, *(abs(a).max(initial=0) for a in (ideal, *(x.wide for x in operands)))])
        require(size < top**0.5)
        drift = 2 * sensitivity(wide, operands, ideal)
        rounding = ((16 + terms**0.5) * unit + 2 * half) * size
    else:
        drift = _drift(wide, operands, ideal)
        size = finite_size(ideal) + drift
        require(((size < top / 2) | (finite_size(ideal) / 2 > top)).all())
        ulps = 2 if law == ROUNDS else 6
        rounding = (ulps * unit + half) * size + ulps * tiny
        ideal = np.where(size / 2 > top, ideal * np.inf, ideal)
    require(np.isfinite(drift).all())
    error = np.where(np.isfinite(result.wide), drift + rounding, 0) + distance(result.wide, ideal)
    return np.asarray(error)


def sensitivity(run, operands, ideal):
    """The most that any element moves, when each operand is off by its bound and a few ULP."""
    rng = np.random.default_rng(0)

    def shaken(x):
        ulps = 2 * float(ml_dtypes.finfo(x.dtype).eps) * abs(x.wide) if x.floating else 0
        return x.wide + (x.bound + ulps) * rng.uniform(-1.5, 1.5, x.shape)

    return max(distance(run([*map(shaken, operands)]), ideal).max(initial=0) for _ in range(3))


def _drift(run, operands, ideal):
    corners = [
        [x.wide] if x.error is None else [x.wide, *map(x.shifted, (-1, 1))] for x in operands
    ]
    require(np.prod([len(c) for c in corners]) <= 27)
    return np.max([distance(run(c), ideal) for c in itertools.product(*corners)], axis=0)


def _has_negative_zero(x):
    return x.floating and (np.signbit(x.wide) & (x.wide == 0)).any()
