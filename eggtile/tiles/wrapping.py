"""Taking an index that comes from data for one in range, until a test says otherwise.

Such an index is wrapped if it is negative, and clamped. That takes several cycles, which a search
or a walk along pointers would wait for at each step. A test that passes takes none:

    k = max(min(where(t < 0, t + n, t), n - 1), 0)     ->     k = usually(0 <= t <= n - 1, t, ...)

`usually` is a `where` that a CPU's back end writes as a branch.
"""

from dataclasses import replace
from functools import reduce

from eggtile.ir import expr as ex
from eggtile.ir.dtypes import INT64
from eggtile.ir.expr import Expr
from eggtile.tiles.program import Nest

USUALLY = "usually"


def with_likely_indices(nest: Nest) -> Nest:
    if nest.all_axes:
        return nest
    return replace(nest, stores=tuple(replace(s, value=_likely(s.value)) for s in nest.stores))


def _likely(whole: Expr) -> Expr:
    raw, tops, wraps = whole, [], False
    while isinstance(raw, ex.Apply) and raw.dtype == INT64:
        match raw.function, raw.args:
            case "maximum", (inner, ex.Const(value=low)) if low <= 0:
                pass
            case "minimum", (inner, ex.Const() | ex.Position() as top):
                tops.append(top)
            case "where", (ex.Apply(_, "less", (tested, ex.Const(value=0))), _, inner) if (
                tested is inner
            ):
                wraps = True
            case _:
                break
        raw = inner
    if not (wraps and tops):
        return whole
    tests = [ex.apply("less_equal", raw, top) for top in tops]
    natural = ex.apply("greater_equal", raw, ex.Const(INT64, 0))
    inside = reduce(lambda a, b: ex.apply("bitwise_and", a, b), tests, natural)
    return ex.Apply(INT64, "where", (inside, raw, whole), USUALLY)
