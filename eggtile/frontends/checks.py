"""Faults that only the data can show. A check is made by every program that uses its tensor."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Literal
from weakref import WeakKeyDictionary

from eggtile.errors import located
from eggtile.ir import build
from eggtile.ir.dtypes import INT64
from eggtile.ir.graph import postorder
from eggtile.ir.signature import PASSED, Check
from eggtile.ir.sized import Extent
from eggtile.ir.tensor import Tensor

_CHECKS: WeakKeyDictionary[Tensor, tuple[Check, Tensor]] = WeakKeyDictionary()

# While a function is traced, the tensors it has checked: NumPy raises for an unused one too.
CHECKED: ContextVar[list[Tensor] | None] = ContextVar("checked", default=None)


def checked(
    x: Tensor, low: Extent, high: Extent, kind: Literal["index", "value"], before: str, after: str
) -> Tensor:
    """The signed integers `x` clamped to [low, high], with a check that this changes none."""
    if x.size == 0:
        return x
    above = build.map_("maximum", x, build.number(low, x.dtype))
    clamped = build.map_("minimum", above, build.number(high, x.dtype))
    # Comparing with `clamped` itself would make the table's value keep its key alive.
    outside = build.map_(
        "bitwise_or",
        build.map_("less", x, build.number(low, x.dtype)),
        build.map_("greater", x, build.number(high, x.dtype)),
    )
    offender = build.map_("maximum", build.cast(x, INT64), build.scalar(PASSED + 1, INT64))
    marked = build.map_("where", outside, offender, build.scalar(PASSED, INT64))
    witness = build.reshape(build.reduce("maximum", marked, range(x.rank)), ())
    _CHECKS[clamped] = (Check(kind, located(before), after), witness)
    if (active := CHECKED.get()) is not None:
        active.append(clamped)
    return clamped


def checks_and_tensors(
    roots: Sequence[Tensor],
) -> tuple[list[tuple[Check, Tensor]], list[Tensor]]:
    """The checks that `roots` depend on, each with its output, and all that they depend on."""
    tensors = postorder(roots, lambda t: t.args)
    return [_CHECKS[t] for t in tensors if t in _CHECKS], tensors
