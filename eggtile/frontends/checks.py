"""Faults that only the data can show. A check is made by every program that uses its tensor."""

from eggtile.errors import located
from eggtile.frontends.statements import state_check
from eggtile.ir import build
from eggtile.ir.dtypes import INT64
from eggtile.ir.signature import PASSED, Check, Fault
from eggtile.ir.sized import Extent
from eggtile.ir.tensor import Tensor


def checked(x: Tensor, low: Extent, high: Extent, kind: Fault, before: str, after: str) -> Tensor:
    """The signed integers `x` clamped to [low, high], with a check that this changes none."""
    if x.size == 0:
        return x
    above = build.map_("maximum", x, build.number(low, x.dtype))
    clamped = build.map_("minimum", above, build.number(high, x.dtype))
    outside = build.map_(
        "bitwise_or",
        build.map_("less", x, build.number(low, x.dtype)),
        build.map_("greater", x, build.number(high, x.dtype)),
    )
    offender = build.map_("maximum", build.cast(x, INT64), build.scalar(PASSED + 1, INT64))
    marked = build.map_("where", outside, offender, build.scalar(PASSED, INT64))
    witness = build.reshape(build.reduce("maximum", marked, range(x.rank)), ())
    state_check(Check(kind, located(before), after), witness, clamped)
    return clamped


def fail_if(fault: Tensor, kind: Fault, message: str, subject: Tensor | None = None) -> Check:
    """A check on a scalar bool, whose error shows no value. An expression makes it if it uses
    `subject`."""
    witness = build.map_("where", fault, build.scalar(0, INT64), build.scalar(PASSED, INT64))
    state_check(check := Check(kind, located(message), None), witness, subject)
    return check
