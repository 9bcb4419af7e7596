"""A value of a random program, as the reference computed it, and how far a right one may be."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eggtile.ir.dtypes import kind

SLACK = 4  # the bounds follow the program as written, and a rewritten one rounds elsewhere


class Rejected(Exception):
    """The reference does not take the step, or its result cannot be judged."""


class Mismatch(AssertionError):
    pass


def require(condition):
    if not condition:
        raise Rejected


def distance(a, b):
    """|a - b|: zero between equal infinities or two NaNs, and infinite if just one is finite."""
    a, b = np.asarray(a, float), np.asarray(b, float)
    with np.errstate(all="ignore"):
        gap = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, abs(a - b))
    return np.where(np.isnan(gap), np.inf, gap)


@dataclass(eq=False)
class Value:
    name: str
    array: np.ndarray
    error: np.ndarray | None = None  # how far a right value may be from `array`; None if exact
    declared: tuple | None = None  # its shape, where that may have named dimensions
    redraw: Any = None  # for an input: its data, given a shape and the sizes of the names

    def __getattr__(self, name):
        return getattr(self.array, name)

    def __format__(self, spec):
        return self.name

    @property
    def type(self):
        return f"{self.dtype}{list(self.declared or self.shape)}"

    @property
    def floating(self):
        return kind(self.dtype) == "f"

    @property
    def wide(self):
        return self.array.astype(float)

    @property
    def bound(self):
        return np.zeros(self.shape) if self.error is None else self.error

    def shifted(self, sign):
        moved = np.nextafter(self.wide + sign * self.bound, sign * np.inf)
        return np.where((self.bound > 0) & np.isfinite(self.wide), moved, self.wide)

    def check(self, got, signed_zeros=True):
        """Raise unless `got` is a right value."""
        got, want = np.asarray(got), np.asarray(self.array)
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            raise Mismatch(f"{self} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}")
        if not self.floating:
            wrong = got != want
        else:
            wrong = distance(got, want) > SLACK * self.bound
            if self.error is None and signed_zeros:
                wrong |= (want == 0) & (np.signbit(got) != np.signbit(want))
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            raise Mismatch(
                f"{self}{list(at)} is {got[at]}, not {want[at]} within "
                f"{SLACK * self.bound[at]:.2g}; {wrong.sum()} of {want.shape} differ"
            )
