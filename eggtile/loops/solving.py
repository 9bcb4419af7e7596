"""From what the rules say of a loop to tensors: the cheapest of the offers that can be worked out.

The rules give equations, each for one unknown in terms of others. For

    for i in range(n):              s, at each trip  = At(Previous(0, cumsum(Over x[i])))
        y[i] = s                    y, at the end    = Written(y[i], s)
        s += x[i]                   s, at the end    = 0 + sum(Over x[i])

a `Solver` finds the second by way of the first. An unknown that has no offer, or whose offers all
lead back to itself, is a true recurrence, and what needs it stays in the loop.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from eggtile.errors import Error, InvalidValue, RuleError, written_at
from eggtile.ir import build, control, dims
from eggtile.ir import tensor as ir
from eggtile.ir.dims import Local, Polynomial
from eggtile.ir.dtypes import INT64, kind
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import axes_in, index_map, slice_map
from eggtile.ir.ops import REDUCTIONS, SCATTERS
from eggtile.ir.signature import PASSED
from eggtile.ir.tensor import Tensor
from eggtile.loops import writing
from eggtile.loops.batching import Batch, neutral
from eggtile.loops.contraction import contracted, reduced
from eggtile.loops.layouts import arranged, unarranged
from eggtile.loops.places import Trips, written_place
from eggtile.loops.prices import Prices
from eggtile.loops.workspace import Stays, Workspace
from eggtile.options import Options
from eggtile.saturate.index_terms import arguments_text
from eggtile.saturate.loop_terms import LOOP_TERMS, Fact, LoopFacts, LoopForms, Node
from eggtile.saturate.phase import Phase
from eggtile.saturate.rulebook import Rulebook
from eggtile.saturate.sandbox.runaway import saturate

RECURRENT = "each trip reads what an earlier one wrote, in a way that no rule in force lifts"

# Of their last operand they need no more than the type, so that may be an unknown.
_TAKE_A_TYPE = {
    "BroadcastLike",
    "ReshapeLike",
    "Iota",
    "OnDiagonal",
    "Extent",
    "Number",
    "Identity",
}


class Rules:
    """The rules in force, and the phases in which they have run."""

    def __init__(self, book: Rulebook, options: Options) -> None:
        self.book, self.options = book, options
        self.phases: list[Phase] = []

    def run(
        self, tensors: Sequence[Tensor], opaque: Collection[Tensor], facts: Sequence[Fact]
    ) -> LoopForms:
        """The rules see no more of an `opaque` tensor than its type, unless it is a scalar."""
        told: dict[Tensor, Tensor] = {}
        for n, t in enumerate(tensors):
            if t in opaque and not isinstance(t.op, ir.Scalar):
                told[t] = Tensor(ir.Input(str(n)), (), t.shape, t.dtype)
            else:
                told[t] = Tensor(t.op, tuple(told[a] for a in t.args), t.shape, t.dtype)
        stated = [tuple(told[x] if isinstance(x, Tensor) else x for x in fact) for fact in facts]
        found = saturate("loops", LoopFacts([*told.values()], stated), self.book, self.options)
        self.book = found.rules
        self.phases += found.phases
        forms: LoopForms = found.result
        return forms

    def error(self, rule: str, fault: str) -> RuleError:
        where = {command.name: command.where for command in self.book.loops}[rule]
        return RuleError(f'{where}: rule "{rule}": {fault}')


class Counted(NamedTuple):
    """The loop that the terms are about."""

    counter: Local
    trips: Polynomial  # which is not negative
    witnesses: Sequence[Tensor] = ()  # of all its checks


class Solved(NamedTuple):
    tensor: Tensor
    rules: tuple[str, ...]


class Solver:
    def __init__(
        self,
        space: Workspace,
        rules: Rules,
        prices: Prices,
        inside: Callable[[Tensor], bool],
        roots: Sequence[Tensor],
        facts: Sequence[Fact] = (),
        loop: Counted | None = None,
    ) -> None:
        """To make one is to run the rules on the facts and the roots, as far as they are inside."""
        self.space, self.rules, self.prices = space, rules, prices
        self.inside, self.loop = inside, loop
        roots = [*roots, *(x for fact in facts for x in fact if isinstance(x, Tensor))]

        def is_open(t: Tensor) -> bool:
            return inside(t) and not isinstance(t.op, ir.Control | ir.Constant)

        self.tensors = postorder(roots, lambda t: t.args if is_open(t) else ())
        opaque = {t for t in self.tensors if not is_open(t)}
        self.forms = rules.run(self.tensors, opaque, facts)
        self.classes = dict(zip(self.tensors, self.forms.classes, strict=True))
        self.members: dict[int, list[Tensor]] = defaultdict(list)
        for t in sorted(self.tensors, key=inside):
            self.members[self.classes[t]].append(t)
        self._solved: dict[Tensor | int, Solved | Stays] = {}
        self._open: set[Tensor | int] = set()

    def offers(self, t: Tensor) -> list[Node]:
        return [node for node in self.forms.nodes.get(self.classes[t], ()) if node.rule]

    def is_goal(self, t: Tensor) -> bool:
        """Whether it is an unknown of the loop, or the rules have another form for it."""
        if isinstance(t.op, ir.Carried):
            return self.loop is not None
        return t in self.classes and self.classes[t] in self.forms.joined

    def known(self, root: Tensor, as_written: Tensor | None = None) -> Solved:
        """It, with no unknown left. It raises `Stays` if there is no such form."""
        used: list[str] = []

        def swap(t: Tensor) -> Tensor | None:
            if t is as_written or not self.is_goal(t):
                return None
            if t in self._open and not isinstance(t.op, ir.Carried):
                return None
            solved = self._cheapest(t, self._ways(t))
            used.extend(solved.rules)
            return solved.tensor

        (t,) = self.space.rewritten([root], self.inside, swap, again=False)
        return Solved(t, tuple(dict.fromkeys(used)))

    def _ways(self, t: Tensor) -> list[Callable[[], Solved]]:
        def equal(other: Tensor) -> Solved:
            tensor, rules = self.known(other)
            return self._checked(Solved(tensor, (*rules, self.forms.joined[self.classes[t]])), t)

        def offered(node: Node) -> Solved:
            return self._checked(self._built(node, t.line, node.rule), t)

        ways: list[Callable[[], Solved]] = []
        if not isinstance(t.op, ir.Carried):
            ways.append(partial(self.known, t, t))
        if t in self.classes and self.classes[t] in self.forms.joined:
            ways += (partial(offered, node) for node in self.offers(t))
            ways += (partial(equal, x) for x in self.members[self.classes[t]] if x is not t)
        return ways

    def _checked(self, solved: Solved, like: Tensor) -> Solved:
        t = solved.tensor
        is_ragged = any(self.loop and self.space.moves(n, self.loop.counter) for n in like.shape)
        if t.dtype != like.dtype or (t.shape != like.shape and not is_ragged):
            raise self.rules.error(solved.rules[-1], f"it equates {like.type} with {t.type}")
        return solved

    def _cheapest(self, key: Tensor | int, ways: Sequence[Callable[[], Solved]]) -> Solved:
        if key in self._open:
            raise Stays(RECURRENT)
        if key not in self._solved:
            self._open.add(key)
            found, faults = [], []
            for way in ways:
                try:
                    found.append(way())
                except Stays as fault:
                    faults.append(fault)
            self._open.remove(key)
            if len(found) > 1:
                found.sort(key=self._price)
            self._solved[key] = found[0] if found else next(iter(faults), Stays(RECURRENT))
        if isinstance(solved := self._solved[key], Stays):
            raise solved
        return solved

    def _price(self, solved: Solved) -> tuple[int, float]:
        forced = set(self.rules.options.force).intersection(solved.rules)
        return -len(forced), self.prices.made([solved.tensor], self.loop and self.loop.counter)

    def _operand(self, eclass: int, line: str, rule: str) -> Solved:
        if eclass in self.members:
            return self.known(self.members[eclass][0])
        nodes = self.forms.nodes[eclass]
        ways = [partial(self._built, node, line, node.rule or rule) for node in nodes]
        return self._cheapest(eclass, ways)

    def _built(self, node: Node, line: str, blamed: str) -> Solved:
        constructor, literals = node.head
        operands = []
        for n, eclass in enumerate(node.operands, 1):
            if constructor in _TAKE_A_TYPE and n == len(node.operands) and eclass in self.members:
                like = self.members[eclass][0]
                operands.append(
                    self.known(self.space.interned(build.blank(like.shape, like.dtype)))
                )
            else:
                operands.append(self._operand(eclass, line, blamed))
        args, used = [x.tensor for x in operands], [rule for x in operands for rule in x.rules]
        with written_at(line):
            try:
                t = self._term([constructor, *literals, *args], used)
                if t is None and constructor in LOOP_TERMS:
                    given = arguments_text(constructor, literals, args)
                    raise InvalidValue(f"{constructor} does not take ({given})")
                t = t or self.forms.terms.build(node.head, args)
            except RuleError:
                raise
            except Error as error:
                cause = str(error).removeprefix(f"{line}: ")
                if any(c.name == blamed and not c.built_in for c in self.rules.book.loops):
                    raise self.rules.error(
                        blamed, f"it builds an ill-typed term: {cause}"
                    ) from None
                raise Stays(f"as array operations it would pass a limit: {cause}") from None
        used += [node.rule] if node.rule else []
        return Solved(self.space.interned(t), tuple(dict.fromkeys(used)))

    # ---- The terms of loops

    def _term(self, row: list[Any], used: list[str]) -> Tensor | None:
        match row:
            case "Identity", function, like if function in REDUCTIONS:
                return neutral(function, like.dtype)
            case "Contract", axes, a, b:
                return contracted(axes_in(axes, max(a.rank, b.rank)), a, b)
            case "IfFinite", x, then, otherwise:
                return self._if_finite(x, then, otherwise)
            case "Reduce", "add", axes, x if self.loop:
                return reduced("add", x, axes_in(axes, x.rank))
        if not self.loop:
            return None
        counter, trips, witnesses = self.loop

        def batch(*roots: Tensor) -> Batch:
            return Batch(self.space, counter, trips, roots)

        def suits(place: Tensor, x: Tensor) -> bool:
            return isinstance(place.op, ir.Update) and unarranged(place.args[1])[0].type == x.type

        match row:
            case "Over", _, x:
                return (all_trips := batch(x)).whole(all_trips.over(x))
            case "At", _, rows if rows.shape[:1] == (trips,):
                return _row(rows, dims.named(counter))
            case "Previous", _, first, rows if rows.shape == (trips, *first.shape):
                history = _history(first, rows)
                return build.view(history, slice_map(rows.shape, [0] * rows.rank, [1] * rows.rank))
            case "Last", _, first, x if first.type == x.type:
                return self._last(first, x, batch(x))
            case "Put", place, x if suits(place, x):
                return writing.put(place, x)
            case "Written", _, place, x if suits(place, x):
                return writing.written(batch(place, x), place, x)
            case "Scattered", function, _, place, x if suits(place, x) and function in SCATTERS:
                return writing.scattered(batch(place, x), function, place, x)
            case "Combined", function, _, place, x if suits(place, x) and function in REDUCTIONS:
                where = written_place(place)
                repeats = Trips(self.space, counter).meet(where, "before", where)
                return writing.combined(batch(place, x), function, place, x, repeats)
            case "FirstFailure", _, witness if witness.type == "int64[]":
                solved = [*map(self.known, witnesses)]
                used += (rule for each in solved for rule in each.rules)
                return _first_failure(batch(witness), witness, [each.tensor for each in solved])
        return None

    def _last(self, first: Tensor, x: Tensor, batch: Batch) -> Tensor:
        if self.space.holds(1, batch.trips):
            return self.space.rewritten([x], batch.varies, values={batch.name: batch.trips - 1})[0]
        if not batch.varies(x):
            any_trip = build.map_("greater", build.size(batch.trips), build.scalar(0, INT64))
            return build.map_("where", any_trip, x, first)
        return _row(_history(first, batch.whole(batch.over(x))), batch.trips)

    def _if_finite(self, x: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
        if kind(x.dtype) != "f":
            return then
        source = build.viewed(x)
        finite = build.map_("isfinite", min(x, source, key=lambda t: self.space.typical(t.size)))
        condition = build.reshape(build.reduce("minimum", finite, range(finite.rank)), ())
        sides = (control.scope(self.space.fresh("side"), [t]) for t in (then, otherwise))
        return control.results(control.branch(condition, *sides))[0]


def _row(rows: Tensor, index: Polynomial) -> Tensor:
    steps = [[int(a == b + 1) for b in range(rows.rank - 1)] for a in range(rows.rank)]
    return build.view(rows, index_map(rows.shape[1:], [index, *[0] * (rows.rank - 1)], steps))


def _history(first: Tensor, rows: Tensor) -> Tensor:
    return build.concatenate([arranged(first, [None, *range(first.rank)]), rows], 0)


def _first_failure(batch: Batch, witness: Tensor, witnesses: Sequence[Tensor]) -> Tensor:
    """Checks are made in order, so the first of them to fail at that trip is reported."""
    passed, trip = build.scalar(PASSED, INT64), build.iota(batch.trips)
    failures = (build.map_("not_equal", batch.over(each), passed) for each in witnesses)
    failed = reduce(lambda a, b: build.map_("bitwise_or", a, b), failures)
    first = build.reduce("minimum", build.map_("where", failed, trip, build.size(batch.trips)), [0])
    found = build.map_("where", build.map_("equal", trip, first), batch.over(witness), passed)
    return build.reshape(build.reduce("maximum", found, [0]), ())
