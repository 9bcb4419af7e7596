"""Reductions and scans of tensors that may be complex, and are then only summed or multiplied."""

import math
from collections.abc import Sequence

from eggtile.frontends import pairs
from eggtile.frontends.control import looped
from eggtile.frontends.numpy.complexes.arithmetic import product
from eggtile.frontends.numpy.complexes.table import computed
from eggtile.frontends.numpy.functions.joining import resized, run
from eggtile.ir import build
from eggtile.ir.dims import Polynomial
from eggtile.ir.sized import dim_of
from eggtile.ir.tensor import Tensor


def reduced(function: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    if function == "add" or not pairs.is_complex(x):
        return pairs.linear(lambda part: build.reduce(function, part, axes), x)
    others = [a for a in range(x.rank) if a not in axes]
    count, rest = math.prod(x.shape[a] for a in axes), tuple(x.shape[a] for a in others)
    rows = build.reshape(build.transpose(x, [*sorted(axes), *others]), (count, *rest))
    (last,) = _multiplied_in_turn(rows, 0, keeps_all=False)
    return build.reshape(last, tuple(1 if a in axes else n for a, n in enumerate(x.shape)))


def scanned(function: str, x: Tensor, axis: int) -> Tensor:
    if function == "add" or not pairs.is_complex(x):
        return pairs.linear(lambda part: build.scan(function, part, axis), x)
    return _multiplied_in_turn(x, axis, keeps_all=True)[1]


def _multiplied_in_turn(z: Tensor, axis: int, keeps_all: bool) -> list[Tensor]:
    """The product, and then all those on the way. Each part needs both, so it takes a loop."""

    def trip(at: Polynomial, carried: list[Tensor]) -> tuple[None, list[Tensor]]:
        total, factor = carried[0], run(z, axis, at, 1)
        total = computed(product, total, factor)
        if not keeps_all:
            return None, [total]
        is_first = build.map_("equal", build.size(at), build.size(0))  # 1 * inf has a NaN
        total = pairs.linear(lambda *xs: build.map_("where", is_first, *xs), factor, total)
        return None, [total, build.update(carried[1], total, resized((0,) * z.rank, axis, at))]

    firsts = [build.full(resized(z.shape, axis, 1), 1, z.dtype)]
    firsts += [build.blank(z.shape, z.dtype)] if keeps_all else []
    return looped(dim_of(z.shape[axis]), firsts, trip) if z.size != 0 else firsts
