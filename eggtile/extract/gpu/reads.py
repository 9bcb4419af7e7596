"""What a stage's reads look like: how they lie in memory, and which line up with other stages.

Each function takes a stage or one of its reads. For `x[i, j]` in a matrix of 100 columns, the
`offset` is 100 i + j and the `contiguous` variable is j. Its `width` is 4 where the widest access
has 8 elements, as the rows start only at multiples of 4.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from eggtile.extract.schedule import Span, Stage
from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine, address, variable
from eggtile.ir.indexmap import Shape, row_major
from eggtile.ir.sized import Extent
from eggtile.ir.tensor import Tensor


def variables(stage: Stage) -> dict[str, Span]:
    """Those that take more than one value."""
    return {name: span for name, span in stage.spans.items() if not span.single}


def reads(stage: Stage) -> Iterator[ex.Read]:
    exprs = [*stage.terms, *stage.expressions, *ex.walk(stage.against)]
    return (e for e in exprs if isinstance(e, ex.Read))


def offset(read: ex.Read) -> Affine:
    """Of a read from global memory."""
    return _address(read.index, read.source.shape)


def result_offset(stage: Stage) -> Affine:
    index = (Affine(span.lo) if span.single else variable(n) for n, span in stage.kept.items())
    return _address(tuple(index), stage.tensor.shape)


@lru_cache(4096)
def _address(index: tuple[Affine, ...], shape: Shape) -> Affine:
    return address(index, row_major(shape))


def contiguous(read: ex.Read) -> str | None:
    """The variable along which neighbouring elements are likeliest to lie side by side."""
    if isinstance(read.source, Tensor):
        at = offset(read)
        return next((n for n in sorted(at.variables()) if _innermost(at, n)), None)
    last = next((i for i in reversed(read.index) if i.terms), Affine())
    return next((n for n in sorted(last.variables()) if _innermost(last, n)), None)


def _innermost(at: Affine, name: str) -> bool:
    lowest = (d for d, c in at.terms if not isinstance(d, str) and d.div == 1 and c in (1, -1))
    return at.coefficient(name) in (1, -1) or any(d.of.coefficient(name) == 1 for d in lowest)


def width(at: Affine, name: str, span: Span, loops: Mapping[int, Extent], most: int) -> int:
    """How many elements along a variable can be one access, given a step that this divides."""
    if span.loop and span.scale != 1:
        return 1
    lengths = (loops[span.loop], span.hi - span.lo) if span.loop else (span.hi - span.lo + 1,)
    if span.lo:
        at = at.substitute({name: variable(name).plus(span.lo)})
    while most > 1 and not (at.aligned(name, most) and all(n % most == 0 for n in lengths)):
        most //= 2
    return most


def link(reader: Stage, read: ex.Read) -> dict[str, str] | None:
    """If each point of the reader takes the source's element at that same point, the reader's
    variable for each of the source's."""
    spans, names = reader.spans, {}
    for (name, span), index in zip(read.source.kept.items(), read.index, strict=True):
        if span.single:
            continue
        if index.const or len(index.terms) != 1:
            return None
        ((atom, coefficient),) = index.terms
        if coefficient != 1 or not isinstance(atom, str) or spans[atom] != span:
            return None
        names[name] = atom
    return names if len(set(names.values())) == len(names) else None
