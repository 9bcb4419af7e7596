"""What a traced program asks of its named dimensions, gathered as it is traced.

What it asks of a size that data decides is checked as it runs. Tensors float, and may be computed
before such a check. So they must be sound at every size: see `sizes.natural`.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, cast

from eggtile.errors import InvalidIndex, InvalidValue, Unsupported, located
from eggtile.frontends.statements import RECORDER, is_of_data, state_check
from eggtile.ir import build
from eggtile.ir.dims import Dim, Polynomial, Requirement, greatest, local_names, reach
from eggtile.ir.signature import PASSED, Check, Fault
from eggtile.ir.sized import Extent, most, provably

_FOUND: ContextVar[list[Requirement] | None] = ContextVar("requirements", default=None)


@contextmanager
def gathering() -> Iterator[list[Requirement]]:
    """The requirements made inside. Unless that fails, an enclosing `gathering` gets them too."""
    found: list[Requirement] = []
    token = _FOUND.set(found)
    try:
        yield found
    finally:
        _FOUND.reset(token)
    if (outer := _FOUND.get()) is not None:
        outer += found


def gathered() -> tuple[Requirement, ...]:
    """So far."""
    return tuple(_FOUND.get() or ())


def require(low: Extent, high: Extent, kind: Literal["index", "value"], reason: str) -> None:
    """NumPy raises unless low <= high."""
    if most(high - low) < 0:
        raise (InvalidIndex if kind == "index" else InvalidValue)(located(reason))
    _add(high - low, kind, reason, excused=False)


def assume(low: Extent, high: Extent, what: str, empties: bool = False) -> None:
    """The graph is right only if low <= high, though NumPy has an answer either way.

    With `empties`, all that goes wrong otherwise is that an extent is negative and NumPy's is 0.
    """
    condition = f"{high} >= {low}" if isinstance(high, Dim) else f"{low} <= {high}"
    reason = f"{what} is compiled for {condition}"
    if most(high - low) < 0:
        raise InvalidValue(located(f"{reason}, which holds at no size"))
    _add(high - low, "unmet", reason, excused=empties)


def expect(low: Extent, high: Extent, otherwise: str) -> None:
    """`assume`, of sizes that data decides, in the words of its failure."""
    _add(high - low, "unmet", otherwise, excused=False)


def fit(n: Polynomial, low: int, high: int, dtype: object) -> None:
    """NumPy raises an OverflowError for a Python int that is out of a dtype's bounds."""
    for margin, bound in (n - low, low), (high - n, high):
        if reach(n) > abs(bound):
            _add(margin, "overflow", f"{n} must fit {dtype}", excused=False)


def rely_on(extents: Iterable[Extent]) -> None:
    """Other sizes are computed from these, so a negative one can no longer stand for 0."""
    for n in extents:
        assume(0, n, f"using the extent {n}")


def _add(margin: Extent, kind: Fault, reason: str, excused: bool) -> None:
    if not isinstance(margin, Dim) or provably(0, margin):
        return
    if not local_names(margin) or not RECORDER.get():
        found = _FOUND.get()
        assert found is not None
        found.append(Requirement(margin, kind, located(reason), excused))
    elif kind != "unmet" or is_of_data(margin):
        state_requirement(Requirement(margin, kind, located(reason)))
    elif isinstance(deficit := greatest(-margin), Dim):
        _add(-deficit, kind, reason, excused=False)
    else:
        raise Unsupported(located(f"{reason}, which may not hold as the program runs"))


def state_requirement(need: Requirement) -> None:
    """As a check. An expression gathers these with the rest, and states them when it is closed."""
    fault = build.map_("less", build.size(need.margin), build.size(0))
    witness = build.map_("where", fault, build.size(0), build.size(PASSED))
    state_check(Check(cast(Fault, need.kind), need.reason, None), witness)


def distinct(requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
    """The first of each that ask the same."""
    first: dict[object, Requirement] = {}
    for r in requirements:
        first.setdefault((r.margin, r.kind, r.excused_if_empty), r)
    return tuple(first.values())
