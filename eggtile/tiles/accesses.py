"""Where a function reads and writes, as polynomials in which each of its variables is a local name.

So `ir/dims.py` can bound them. The store of `for i in range(n - k): y[n*k + k + i] = 0` is at
n*k + k + <i>, where <i> is at most n - k - 1.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from eggtile.ir import dims
from eggtile.ir.affine import Affine
from eggtile.ir.dims import Dim, Local, Polynomial
from eggtile.ir.sized import dim_of, varies
from eggtile.tiles.program import Block, Buffer, Loop, Module, Range, Run, Steps, all_steps


class Access(NamedTuple):
    buffer: Buffer
    offset: "Polynomial | None"  # None if it is looked up, or has digits
    writes: bool


def uses_in(module: Module, steps: Steps) -> Counter[Buffer]:
    return Counter(b for step in all_steps(steps) for b in module.touched(step))


def private_to(module: Module, body: Steps, uses: Counter[Buffer]) -> list[Buffer]:
    """The intermediates that each trip makes anew. `uses` are those in the whole module."""
    within = uses_in(module, body)
    return [b for b in within if b.role == "intermediate" and within[b] == uses[b]]


def accesses_in(module: Module, steps: Steps) -> Iterator[Access]:
    """Of the functions that they run, to all but scratch."""
    for step in all_steps(steps):
        if isinstance(step, Run):
            function = module.functions[step.function]
            found = _accesses(function.body, _entered(function.grid, {}))
            yield from (access for access in found if access.buffer.role != "scratch")


def slope(x: Polynomial, name: Local) -> Polynomial:
    """The factor of the name, in the terms that have it once."""
    if not isinstance(x, Dim):
        return 0
    terms = ((atoms, c) for atoms, c in x.terms if atoms.count(name) == 1)
    return dims.polynomial((tuple(a for a in atoms if a != name), c) for atoms, c in terms)


def _accesses(block: Block, bound: Mapping[str, Polynomial]) -> Iterator[Access]:
    for statement in block:
        if isinstance(statement, Loop):
            yield from _accesses(statement.body, _entered([statement.range], bound))
            continue
        inner = dict(bound)
        for axis in statement.all_axes:
            inner[axis.name] = _up_to(axis.name, _polynomial(axis.extent, bound), -1)
        for read in statement.reads:
            offset = _polynomial(read.index[0], inner) if read.lookup is None else None
            yield Access(read.source, offset, writes=False)
        for store in statement.stores:
            offset = None if store.lookup else _polynomial(store.offset, inner)
            yield Access(store.buffer, offset, writes=True)


def _entered(ranges: Sequence[Range], bound: Mapping[str, Polynomial]) -> dict[str, Polynomial]:
    """A tile ends within its range's extent."""
    inner = dict(bound)
    for tiles in ranges:
        extent, step = _polynomial(tiles.extent, inner), dim_of(tiles.step)
        last = None if extent is None or varies(step) else dims.quotient(extent - 1, step)
        inner |= {name: _up_to(name, last) for name in (tiles.name, *tiles.ends)}
        inner[tiles.size_name] = _up_to(tiles.size_name, extent, -step * inner[tiles.name])
    return inner


def _up_to(name: str, most: "Polynomial | None", plus: Polynomial = 0) -> Dim:
    return dims.named(Local(f"<{name}>", None if most is None else most + plus))


def _polynomial(index: Affine, bound: Mapping[str, Polynomial]) -> "Polynomial | None":
    if index.digits:
        return None
    terms = (dim_of(c) * bound[str(name)] for name, c in index.terms)
    total: Polynomial = dim_of(index.const) + sum(terms)
    return total
