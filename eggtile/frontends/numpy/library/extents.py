"""A result's extents, as expressions in those of the operands.

`np.fft.rfft` of 24, 37 and 3 elements gives 13, 19 and 2, and so n // 2 + 1 of n. Where nothing so
simple fits every sample, the extent is one that the call decides, which is always right.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from eggtile.ir import dims
from eggtile.ir.dims import Dim, Polynomial

_NEAR = 4  # the most that a constant may be added


def fitted(
    found: Sequence[int],
    sizes: Sequence[Mapping[str, int]],
    extents: Sequence[Sequence[Polynomial]],
) -> "Polynomial | None":
    """`found` and `sizes` have an item for each sample, and `extents` one for each operand."""
    is_fixed = len(set(found)) == 1
    if is_fixed and len({tuple(each.values()) for each in sizes}) > 1:
        return found[0]
    for guess in _guesses(extents):
        gaps = {n - dims.evaluate(guess, each) for n, each in zip(found, sizes, strict=True)}
        if len(gaps) == 1 and abs(gap := gaps.pop()) <= _NEAR * (not is_fixed):
            fitting: Polynomial = guess + gap
            return fitting
    return found[0] if is_fixed else None


def _guesses(extents: Sequence[Sequence[Polynomial]]) -> Iterator[Dim]:
    every = [*dict.fromkeys(n for shape in extents for n in shape)]
    sizes = (math.prod(shape) for shape in extents)
    halves = (half for n in every for half in (n // 2, (n + 1) // 2, 2 * n))
    pairs = itertools.permutations(every, 2)
    joined = (both for a, b in pairs for both in (a + b, a - b, a * b))
    return (n for n in itertools.chain(every, sizes, halves, joined) if isinstance(n, Dim))
