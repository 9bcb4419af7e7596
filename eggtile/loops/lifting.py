"""What the rules can make of one counted loop: all of it lifted, a part of it, or nothing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from eggtile.errors import written_at
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.control import LoopParts, libraries_in, loop_parts
from eggtile.ir.dims import Polynomial
from eggtile.ir.dtypes import INT64
from eggtile.ir.graph import postorder
from eggtile.ir.ops import FUNCTIONS, Cost
from eggtile.ir.sized import dim_of
from eggtile.ir.tensor import Tensor
from eggtile.loops.bodies import Body, Lifted, flattened, unrolled
from eggtile.loops.description import described
from eggtile.loops.prices import Prices
from eggtile.loops.solving import Counted, Rules, Solved, Solver
from eggtile.loops.time_tiling import is_pointwise, stepped_bytes
from eggtile.loops.workspace import Stays, Workspace
from eggtile.saturate.loop_terms import Fact

_MOST_UNKNOWNS = 64  # carried values and assignments, as each may be solved by way of the others
_MOST_EARLY = 16  # tensors of one loop that are offered to be precomputed
_ALWAYS = ir.Scalar(1)
_DEAR = (Cost.DIVIDE, Cost.POLYNOMIAL, Cost.HEAVY)


class Offers(NamedTuple):
    whole: Lifted | None = None
    part: Lifted | None = None  # the results that the rest of the loop has no use for
    spelled_out: Lifted | None = None  # all its trips, for the loop around it to be lifted
    early: Mapping[Tensor, Solved] = {}  # tensors of the body, as reads of what is precomputed
    unrolled: Mapping[int, str] = {}  # numbers of steps to a trip, each with its rule
    body: Body | None = None
    trips: Polynomial = 0  # which is not negative
    obstacle: str = ""  # to lifting it whole


def offers_for(
    statement: Tensor,
    inner: Mapping[Tensor, Lifted],
    space: Workspace,
    rules: Rules,
    prices: Prices,
) -> Offers:
    """`inner` has the loops inside it that can be lifted whole."""
    loop = loop_parts(statement)
    if library := next(libraries_in(statement), None):
        return Offers(obstacle=f"it calls {library.name}")
    if loop.trips is None or loop.proceed.op != _ALWAYS:
        return Offers(obstacle="it ends on a condition")
    body = flattened(space, loop, inner)
    if sum(map(_assignments, body.nexts)) + len(body.checks) > _MOST_UNKNOWNS:
        return Offers(obstacle=f"it has more than {_MOST_UNKNOWNS} assignments and checks")
    told = described(space, loop, body)
    early = {t: space.unknown(loop.counter, t) for t in _worth_precomputing(space, loop)}
    facts: list[Fact] = [*told.facts, *(("feeds", told.counter, t, x) for t, x in early.items())]
    trips = space.unknown(loop.counter, told.counter)
    if size := stepped_bytes(space, loop, body):
        facts.append(("steps-in-time", told.counter, trips, size))
        if is_pointwise(space, loop, body):
            facts.append(("pointwise", told.counter))
    each, is_inside = space.unknown(loop.counter, told.counter), space.within(loop.counter)
    is_sure = loop.start.op == _ALWAYS and not body.stuck
    if is_sure and isinstance(loop.trips, int) and space.loops(statement):
        cone = space.cone([*body.nexts, *body.checks], is_inside)
        size = sum(bool(t.args) and is_inside(t) and not build.is_reshape(t) for t in cone)
        facts.append(("nested", told.counter, each, loop.trips, max(1, size)))
    with written_at(statement.line):
        counted = Counted(loop.counter, _trips(space, loop), told.witnesses)
    solver = Solver(space, rules, prices, is_inside, [trips, each], facts, counted)

    obstacles = ["a loop inside it stays a loop"] if body.stuck else []

    def solved(unknown: Tensor) -> Solved | None:
        try:
            found = solver.known(unknown)
        except Stays as obstacle:
            obstacles.append(str(obstacle))
            return None
        return None if is_inside(found.tensor) else found

    results = {n: found for n, t in enumerate(told.results) if (found := solved(t))}
    reports = [found for t in told.reported if (found := solved(t))]
    inherited = [rule for s in body.inner for rule in inner[s].rules]

    def lifted(numbers: Sequence[int], checks: Sequence[Tensor] = ()) -> Lifted:
        parts = [*(results[n] for n in numbers), *(reports if checks else ())]
        used = dict.fromkeys([*inherited, *(rule for part in parts for rule in part.rules)])
        return Lifted({n: results[n].tensor for n in numbers}, tuple(checks), tuple(used))

    whole = part = None
    if not body.stuck and len(results) + len(reports) == len(body.nexts) + len(body.checks):
        checks = []
        for check, report in zip(body.checks, reports, strict=True):
            checks.append(space.interned(replace(check, args=(report.tensor,))))
        whole = lifted([*results], checks)
    else:
        changed = {n for n, found in results.items() if found.tensor is not loop.firsts[n]}
        if numbers := sorted(changed - needed_by_rest(space, loop, changed)):
            part = lifted(numbers)
    obstacle = "" if whole else [*obstacles, "a rule left it reading its counter"][0]
    ready = {t: found for t, x in early.items() if (found := _solved(solver, x))}
    spelled_out = None
    for n, rule in _unrollings(solver, each).items():
        if n == loop.trips and not whole:
            spelled_out = unrolled(space, loop, body, n)._replace(rules=(*inherited, rule))
    steps = _unrollings(solver, trips)
    return Offers(whole, part, spelled_out, ready, steps, body, counted.trips, obstacle)


def _unrollings(solver: Solver, trips: Tensor) -> dict[int, str]:
    nodes = (node for node in solver.offers(trips) if node.head.constructor == "Unrolled")
    return {n: node.rule for node in nodes if (n := node.head.literals[0]) > 1}


def _solved(solver: Solver, unknown: Tensor) -> Solved | None:
    try:
        return solver.known(unknown)
    except Stays:
        return None


def _assignments(t: Tensor) -> int:
    count = 1
    while isinstance(t.op, ir.Update) and count <= _MOST_UNKNOWNS:
        t, count = t.args[0], count + 1
    return count


def _trips(space: Workspace, loop: LoopParts) -> Polynomial:
    """How many it makes: none if it does not start, or if its count is negative."""
    assert loop.trips is not None
    trips = dim_of(loop.trips)
    if loop.start.op == _ALWAYS and space.holds(0, trips):
        return trips
    zero = build.scalar(0, INT64)
    count = build.size(trips)
    if not space.holds(0, trips):
        count = build.map_("maximum", count, zero)
    if loop.start.op != _ALWAYS:
        count = build.map_("where", loop.start, count, zero)
    return space.bound(count, trips, is_count=True)


def needed_by_rest(space: Workspace, loop: LoopParts, lifted: Collection[int]) -> set[int]:
    """The carried values that are not lifted, and all that those and the checks read."""
    is_inside = space.within(loop.counter)
    nexts = dict(zip(loop.carried, loop.nexts, strict=True))

    def needs(t: Tensor) -> Sequence[Tensor]:
        if isinstance(t.op, ir.Result) and isinstance(t.args[0].op, ir.If) and is_inside(t):
            condition, *sides = t.args[0].args
            return [condition, *(side.args[t.op.number] for side in sides)]
        return [nexts[t]] if t in nexts else space.needs(t) if is_inside(t) else ()

    checks = [t for t in space.cone([loop.body], is_inside) if isinstance(t.op, ir.Require)]
    left = [c for n, c in enumerate(loop.carried) if n not in lifted]
    reached = set(postorder([*left, *checks], needs))
    return {n for n, c in enumerate(loop.carried) if c in reached}


def _worth_precomputing(space: Workspace, loop: LoopParts) -> list[Tensor]:
    """The largest parts of the body that read no carried value, and have a product, a reduction or
    a dear function. Lighter work is no quicker for being stored."""
    is_inside, own = space.within(loop.counter), space.around[str(loop.counter)]
    bound, heavy = set[Tensor](), set[Tensor]()
    cone = [t for t in space.cone([loop.body], is_inside) if is_inside(t)]
    for t in cone:
        needs = space.needs(t)
        is_control = isinstance(t.op, ir.Control) and not isinstance(t.op, ir.Bind)
        if is_control or space.loops(t) != own or not bound.isdisjoint(needs):
            bound.add(t)
        is_dear = isinstance(t.op, ir.Map) and FUNCTIONS[t.op.function].cost in _DEAR
        if is_dear or isinstance(t.op, ir.Matmul | ir.Reduce) or not heavy.isdisjoint(needs):
            heavy.add(t)
    read = dict.fromkeys(build.viewed(a) for t in cone if t in bound for a in t.args)
    free = (t for t in read if t in heavy and t not in bound and not isinstance(t.op, ir.Bind))
    fixed = [t for t in free if not any(space.moves(n, loop.counter) for n in t.shape)]
    return fixed[:_MOST_EARLY]


def with_products(
    roots: Sequence[Tensor], space: Workspace, rules: Rules, prices: Prices
) -> tuple[list[Tensor], tuple[str, ...]]:
    """Lifted tensors, with each sum of products in its cheapest form; and the rules of those."""

    def is_made(t: Tensor) -> bool:
        return t not in space.written

    sums = [t for t in space.cone(roots, is_made) if is_made(t) and t.name == "sum"]
    if not any(isinstance(t.args[0].op, ir.Map) for t in sums):
        return list(roots), ()
    solver = Solver(space, rules, prices, is_made, [*roots, *sums])
    for t in sums:  # operands first, so that nothing recurses on their depth
        solver.known(t)
    solved = [*map(solver.known, roots)]
    return [x.tensor for x in solved], tuple(dict.fromkeys(r for x in solved for r in x.rules))
