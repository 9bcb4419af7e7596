"""What a function does, apart from which buffers it does it to.

It takes a `Function` and gives a key, its *outline*, in which each buffer is numbered by its first
use. Functions with equal outlines can share their code, as the equal layers of a network do. So
`b[i] = exp(a[i])` and `d[i] = exp(c[i])` have one outline, if the buffers' types and sizes agree.
"""

from collections.abc import Hashable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from eggtile.ir import expr as ex
from eggtile.tiles.program import Buffer, Function


def outline(function: Function) -> Hashable:
    buffers = {
        b: (n, b.role == "scratch", b.dtype, b.size, b.chip, b.interleaved)
        for n, b in enumerate(function.buffers)
    }
    numbers: dict[ex.Expr, int] = {}

    def parts(x: Any) -> Hashable:
        return type(x), *(key(getattr(x, field.name)) for field in fields(x))

    def key(x: Any) -> Hashable:
        if isinstance(x, Buffer):
            return buffers[x]
        if isinstance(x, ex.Expr):
            return numbers[x]
        if isinstance(x, np.generic | float):  # as numbers, 0.0 and -0.0 are equal
            return np.asarray(x).tobytes()
        if type(x) is tuple:
            return tuple(map(key, x))
        return parts(x) if is_dataclass(x) else x

    expressions = []
    for e in ex.walk(root for nest in function.nests for root in nest.roots):
        expressions.append(parts(e))
        numbers[e] = len(numbers)
    return tuple(expressions), key(function.grid), key(function.body), function.idle
