"""Loops and branches on tensors, for any front end. Each body is a function that is run once."""

from collections.abc import Callable, Sequence

from eggtile.frontends.statements import guard, recording, state, unique
from eggtile.ir import build, control, dims
from eggtile.ir.dims import Local, Polynomial
from eggtile.ir.dtypes import BOOL
from eggtile.ir.sized import provably
from eggtile.ir.tensor import Tensor

# From the counter and the carried values, to whether to go on (None for always) and the next ones.
Body = Callable[[Polynomial, list[Tensor]], tuple[Tensor | None, Sequence[Tensor]]]


def counter_for(trips: "Polynomial | None", hint: str = "i") -> Local:
    return Local(unique(hint), None if trips is None else trips - 1)


def looped(
    trips: "Polynomial | None", firsts: Sequence[Tensor], body: Body, start: Tensor | None = None
) -> list[Tensor]:
    """The carried values at the end. There is no first trip unless the bool `start` is true."""
    if trips is not None and provably(trips, 0):
        return list(firsts)
    counter = counter_for(trips)
    carried = [control.carried(counter, number, t) for number, t in enumerate(firsts)]
    with recording() as inside:
        proceed, nexts = body(dims.named(counter), list(carried))
    return stated_loop(counter, firsts, carried, proceed, nexts, inside.statements, start)


def stated_loop(
    counter: Local,
    firsts: Sequence[Tensor],
    carried: Sequence[Tensor],
    proceed: Tensor | None,
    nexts: Sequence[Tensor],
    statements: Sequence[Tensor],
    start: Tensor | None = None,
) -> list[Tensor]:
    """The same, of a body that has been traced already."""
    always = build.scalar(True, BOOL)
    if (condition := guard()) is not None:
        start = condition if start is None else build.map_("bitwise_and", condition, start)
    body = control.scope(unique("body"), [proceed or always, *nexts], statements)
    trips = None if counter.most is None else counter.most + 1
    parts = control.LoopParts(counter, trips, start or always, (*firsts,), (*carried,), body)
    return control.results(state(control.loop(parts)))


def branched(
    condition: Tensor,
    then: Callable[[], Sequence[Tensor]],
    otherwise: Callable[[], Sequence[Tensor]],
) -> list[Tensor]:
    """The results of one of the two, as a scalar bool decides."""
    scopes = []
    for side in (then, otherwise):
        outer = guard()
        with recording() as inside:
            inside.guard = outer
            results = side()
        scopes.append(control.scope(unique("side"), results, inside.statements))
    return control.results(state(control.branch(condition, *scopes)))
