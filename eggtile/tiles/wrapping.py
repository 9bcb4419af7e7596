"""Taking an index that comes from data for one in range, until a test says otherwise.

Such an index is wrapped if it is negative, and clamped. That takes several cycles, which a search
or a walk along pointers would wait for at each step. A test that passes takes none:

    k = max(min(where(t < 0, t + n, t), n - 1), 0)     ->     k = usually(0 <= t <= n - 1, t, ...)

`usually` is a `where` that a CPU's back end writes as a branch.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from eggtile.ir import expr as ex
from eggtile.ir.dtypes import INT64
from eggtile.ir.expr import Expr
from eggtile.ir.sized import provably
from eggtile.tiles.program import Nest

USUALLY = "usually"


class _Range(NamedTuple):
    """That an index lies from 0 to each of `tops`."""

    test: Expr
    tops: list[Expr]


def with_likely_indices(nest: Nest) -> Nest:
    """The check of such an index hides behind the same test."""
    if nest.all_axes:
        return nest
    ranges: dict[Expr, _Range] = {}
    new: dict[Expr, Expr] = {}
    for whole in (store.value for store in nest.stores):
        if unclamped := _unclamped(whole):
            raw, ranges[raw] = unclamped
            new[whole] = ex.Apply(INT64, "where", (ranges[raw].test, raw, whole), USUALLY)
    for whole in (store.value for store in nest.stores):
        match whole:
            case ex.Apply(_, "where", (ex.Apply(_, "bitwise_or", (under, over)), _, passed)):
                if inside := _rules_out(ranges, under, over):
                    new[whole] = ex.Apply(whole.dtype, "where", (inside, passed, whole), USUALLY)
    stores = (replace(store, value=new.get(store.value, store.value)) for store in nest.stores)
    return replace(nest, stores=tuple(stores))


def _rules_out(ranges: Mapping[Expr, _Range], under: Expr, over: Expr) -> Expr | None:
    """A test that neither of these holds."""
    match under, over:
        case ex.Apply(_, "less", (raw, low)), ex.Apply(_, "greater", (same, high)):
            if raw is same and raw in ranges and high in ranges[raw].tops and _is_at_most_0(low):
                return ranges[raw].test
    return None


def _is_at_most_0(e: Expr) -> bool:
    if isinstance(e, ex.Position):
        return not e.index.terms and provably(e.index.const, 0)
    return isinstance(e, ex.Const) and bool(e.value <= 0)


def _unclamped(whole: Expr) -> tuple[Expr, _Range] | None:
    raw, tops, wraps = whole, list[Expr](), False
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
        return None
    tests = [ex.apply("less_equal", raw, top) for top in tops]
    natural = ex.apply("greater_equal", raw, ex.Const(INT64, 0))
    inside = reduce(lambda a, b: ex.apply("bitwise_and", a, b), tests, natural)
    return raw, _Range(inside, tops)
