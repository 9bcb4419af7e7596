"""Inputs on which the order of operations matters. Each is drawn in float64, at a size near 1."""

import math

import ml_dtypes
import numpy as np

from eggtile.ir.dtypes import FLOAT16

ALLOWANCE = 2.0**24  # from either end of the normal numbers, for all but float16


def safe_range(dtype):
    """The least and greatest sizes for which the default keeps its promise."""
    info = ml_dtypes.finfo(dtype)
    if dtype == FLOAT16:
        return 0.0, math.inf
    return float(info.smallest_normal) * ALLOWANCE, float(info.max) / ALLOWANCE


def exponent_range(dtype):
    """Of the powers of two that an input may be scaled by."""
    top = ml_dtypes.finfo(dtype).maxexp - math.log2(ALLOWANCE)
    return (-12, 12) if dtype == FLOAT16 else (-0.8 * top, 0.9 * top)


def plain(rng, shape, smallness):
    return rng.standard_normal(shape)


def positive(rng, shape, smallness):
    return rng.uniform(0.5, 2, shape)


def offset(rng, shape, smallness):
    """Each column varies little about its mean."""
    return rng.uniform(0.5, 2, shape[-1:]) + smallness * rng.standard_normal(shape)


def correlated(rng, shape, smallness):
    """Nearly of half its rank."""
    if len(shape) < 2:
        return offset(rng, shape, smallness)
    rank = max(1, min(shape[-2:]) // 2)
    low = rng.standard_normal((*shape[:-1], rank)) @ rng.standard_normal((rank, shape[-1]))
    return low / math.sqrt(rank) + smallness * rng.standard_normal(shape)


def graded(rng, shape, smallness):
    """Its rows and its columns are in different units."""
    rows, columns = (smallness ** rng.uniform(-0.5, 0.5, s) for s in ((*shape[:-1], 1), shape[-1:]))
    return (rng.standard_normal(shape) * rows * columns).reshape(shape)


STYLES = (plain, plain, positive, offset, offset, correlated, correlated, graded)


def differences(rng, shape):
    """Each row takes the difference of two neighbours, which has no rounding error."""
    ones = np.arange(shape[1]) == rng.integers(max(1, shape[1]), size=(shape[0], 1))
    return ones - np.roll(ones, 1, 1).astype(float)


def cancelling(rng, left, columns, smallness):
    """A right factor that lies in the directions which the matrix `left` shrinks most."""
    left = left / (abs(left).max(initial=0) or 1)
    depth = left.shape[1]
    strongest = np.linalg.svd(left, full_matrices=False)[2][: max(1, min(left.shape) // 2)]
    factor = rng.standard_normal((depth, columns))
    factor -= strongest.T @ (strongest @ factor)
    return factor + smallness * rng.standard_normal(factor.shape)
