"""The phase itself: `rewrite_loops` takes a graph with control, and gives its cheapest form.

It goes through each nest twice. From the inside out, it finds what the rules offer for each loop,
supposing that all loops inside are lifted, since a loop that gains nothing alone may let the one
around it gain. From the outside in, it then takes the cheapest offer that keeps memory in bounds.
A loop that is lifted takes those inside with it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from eggtile.errors import Unsupported, written_at
from eggtile.extract.model import Estimates
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.control import loop_parts, results, scope_parts
from eggtile.ir.control_passes import merged, pruned, renamed
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.sized import Assumptions
from eggtile.ir.tensor import Tensor
from eggtile.loops.bodies import Lifted
from eggtile.loops.lifting import Offers, offers_for, with_products
from eggtile.loops.memory import Plans, oversized
from eggtile.loops.outcome import LoopOutcome
from eggtile.loops.prices import Prices
from eggtile.loops.solving import Rules
from eggtile.loops.time_tiling import tiled
from eggtile.loops.workspace import Workspace, rebuilt
from eggtile.options import Options
from eggtile.saturate.phase import Phase, joined
from eggtile.saturate.rulebook import Rulebook

_WORTH = 0.9  # of a loop's price, that an offer must be below, as both prices are rough
_WORTH_TILING = 0.8  # the same, where the price is that of kernels but the code is much longer


class LoopsRewritten(NamedTuple):
    graph: Graph  # which is a plain one, if no control is left
    outcomes: tuple[LoopOutcome, ...] = ()  # for each loop, in the order written
    phases: tuple[Phase, ...] = ()
    tiled: tuple[str, ...] = ()  # the names of the bodies that take several steps

    @property
    def used(self) -> list[str]:
        return [rule for outcome in self.outcomes for rule in outcome.rules]


def rewrite_loops(
    graph: Graph,
    book: Rulebook,
    options: Options,
    estimates: Estimates,
    plans: Plans,
    assumptions: Assumptions | None = None,
) -> LoopsRewritten:
    """The graph's extents are polynomials, of whose names `assumptions` has the typical sizes."""
    if not any(isinstance(t.op, ir.Loop) for t in graph.tensors):
        return LoopsRewritten(graph)
    graph = merged(graph)
    space, rules = Workspace(graph, assumptions), Rules(book, options)
    chooser = _Chooser(space, rules, Prices(space, estimates, options.threads), plans)
    for t in graph.tensors:
        if isinstance(t.op, ir.Loop):
            chooser.survey(t)
    outcomes = tuple(chooser.choose(graph.outputs[0].args[0]))
    if chooser.chosen:
        graph = renamed(pruned(_applied(graph, space, chooser.chosen)))
    loops = {t.line: t for t in reversed(graph.tensors) if isinstance(t.op, ir.Loop)}
    bodies = (loop_parts(loops[line]).body.op for line in chooser.tiled if line in loops)
    names = tuple(body.name for body in bodies if isinstance(body, ir.Scope))
    return LoopsRewritten(graph, outcomes, tuple(joined(rules.phases)), names)


@dataclass(frozen=True)
class _Choice:
    """A way to run one loop."""

    cycles: float
    rules: tuple[str, ...] = ()
    results: Mapping[int, Tensor] = field(default_factory=dict)  # those that no longer are its own
    early: Mapping[Tensor, Tensor] = field(default_factory=dict)  # reads for tensors of its body
    statements: tuple[Tensor, ...] | None = None  # in its place, unless it stays

    @property
    def roots(self) -> list[Tensor]:
        checks = (s.args[0] for s in self.statements or () if isinstance(s.op, ir.Require))
        return [*self.results.values(), *map(build.viewed, self.early.values()), *checks]


class _Chooser:
    def __init__(self, space: Workspace, rules: Rules, prices: Prices, plans: Plans) -> None:
        self.space, self.rules, self.prices, self.plans = space, rules, prices, plans
        self.offers: dict[Tensor, Offers] = {}
        self.liftable: dict[Tensor, Lifted] = {}
        self.choices: dict[Tensor, list[_Choice]] = {}  # the best first; one is the loop as it is
        self.cycles: dict[Tensor, float] = {}  # of each loop's best
        self.chosen: dict[Tensor, _Choice] = {}
        self.tiled: list[str] = []  # the lines of the loops that are tiled in time

    # ---- From the inside out

    def survey(self, loop: Tensor) -> None:
        try:
            offers = offers_for(loop, self.liftable, self.space, self.rules, self.prices)
        except Unsupported:
            offers = Offers(obstacle="its indices are too intricate to compare")
        choices = [_Choice(self.prices.kept(loop, self.cycles))]
        if flat := offers.whole or offers.spelled_out:
            self.liftable[loop] = flat
        if offers.whole:
            choices.append(self.lifted(offers.whole, is_whole=True))
        if offers.part:
            part = self.lifted(offers.part, is_whole=False)
            left = [n for n in range(len(loop_parts(loop).carried)) if n not in part.results]
            rest = self.prices.kept(loop, self.cycles, left)
            choices.append(replace(part, cycles=part.cycles + rest))
        if early := self.precomputed(loop, offers, choices[0].cycles):
            choices.append(early)
        # Rough prices must differ clearly for a loop to go. But where those inside it go anyway, a
        # tie is for lifting, as one kernel can be tiled and threaded in ways that many cannot.
        inner = offers.body.inner if offers.body else []
        is_rest = inner and all(self.choices[s][0].statements is not None for s in inner)
        rank = partial(self.rank, 1 / _WORTH if is_rest and offers.whole else _WORTH)
        self.offers[loop], self.choices[loop] = offers, sorted(choices, key=rank)
        self.cycles[loop] = self.choices[loop][0].cycles

    def rank(self, bias: float, choice: _Choice) -> tuple[int, float]:
        """`bias` scales the price of the loop as it is."""
        forced = set(self.rules.options.force).intersection(choice.rules)
        return -len(forced), choice.cycles * (1 if choice.roots else bias)

    def lifted(self, lifted: Lifted, is_whole: bool) -> _Choice:
        roots = [*lifted.results.values(), *lifted.checks]
        roots, rules = with_products(roots, self.space, self.rules, self.prices)
        ends = dict(zip(lifted.results, roots, strict=False))
        statements = tuple(roots[len(ends) :]) if is_whole else None
        return _Choice(self.prices.made(roots), (*lifted.rules, *rules), ends, {}, statements)

    def precomputed(self, loop: Tensor, offers: Offers, kept: float) -> _Choice | None:
        """With each of the tensors on offer that gains by itself."""
        early: dict[Tensor, Tensor] = {}
        used: list[str] = []
        cycles = 0.0
        for t, offer in offers.early.items():
            (read,), rules = with_products([offer.tensor], self.space, self.rules, self.prices)
            rows = build.viewed(read)
            cost = self.prices.made([rows]) + self.prices.stored(rows)
            saved = kept - self.prices.kept(loop, self.cycles, given=[t])
            if cost < _WORTH * saved or not set(offer.rules).isdisjoint(self.rules.options.force):
                early[t], cycles = read, cycles + cost
                used += (*offer.rules, *rules)
        if not early:
            return None
        cycles += self.prices.kept(loop, self.cycles, given=early)
        return _Choice(cycles, tuple(dict.fromkeys(used)), early=early)

    # ---- From the outside in

    def choose(self, scope: Tensor, lifted_by: Tensor | None = None) -> Iterator[LoopOutcome]:
        """For each loop in the scope. With `lifted_by`, that loop around them has taken them."""
        for statement in scope_parts(scope).statements:
            taker = lifted_by
            if isinstance(statement.op, ir.Loop) and lifted_by:
                yield LoopOutcome(_origin(statement), "lifted", "it goes with the loop around it")
            elif isinstance(statement.op, ir.Loop):
                yield self.settle(statement)
                if (choice := self.chosen.get(statement)) and choice.statements is not None:
                    taker = statement
            for inner in (a for a in statement.args if isinstance(a.op, ir.Scope)):
                yield from self.choose(inner, taker)

    def settle(self, loop: Tensor) -> LoopOutcome:
        choices, why = self.choices[loop], self.offers[loop].obstacle
        kept = next(choice for choice in choices if not choice.rules and not choice.roots)
        if whole := next((choice for choice in choices if choice.statements is not None), None):
            why = f"lifted, it is predicted to take {_times(whole.cycles, kept.cycles)}"
        for choice in choices[: choices.index(kept)]:
            if large := oversized(self.space, loop_parts(loop), choice.roots, self.plans):
                if choice is whole:
                    why = f"lifted, it would store a {large.type}, which grows with its trips"
                continue
            self.chosen[loop] = choice
            gain = f"it is predicted to take {_times(choice.cycles, kept.cycles)}"
            if choice is whole:
                return LoopOutcome(_origin(loop), "lifted", gain, choice.rules)
            return LoopOutcome(_origin(loop), "partly lifted", f"{gain}; {why}", choice.rules)
        return self.in_time(loop, why)

    def in_time(self, loop: Tensor, why: str) -> LoopOutcome:
        """Of a loop that stays, for the reason `why`."""
        offers, space = self.offers[loop], self.space
        kept = LoopOutcome(_origin(loop), "kept", why)
        if not (offers.unrolled and offers.body):
            return kept
        forced = {
            k: rule for k, rule in offers.unrolled.items() if rule in self.rules.options.force
        }
        offered, nexts = forced or offers.unrolled, offers.body.nexts
        is_lifted = (self.choices[s][0].statements is not None for s in offers.body.inner)
        if not (forced or all(is_lifted)) or oversized(space, loop_parts(loop), nexts, self.plans):
            return kept
        if not (found := tiled(space, loop, nexts, offers.trips, offered, self.plans)):
            return kept
        gain = f"{found.steps} steps at a time, it is predicted to take {_times(found.share, 1)}"
        if found.share > _WORTH_TILING and not forced:
            return replace(kept, why=f"{why}; {gain}")
        inner = (rule for s in offers.body.inner for rule in self.liftable[s].rules)
        used = (*dict.fromkeys(inner), offered[found.steps])
        ends = dict(enumerate(map(space.interned, results(found.loops[-1]))))
        self.tiled.append(loop.line)
        self.chosen[loop] = _Choice(0, used, ends, statements=found.loops)
        return LoopOutcome(_origin(loop), "tiled in time", gain, used)


def _origin(t: Tensor) -> int | None:
    """Within the compiler, a tensor's line is its position in the traced graph."""
    return int(t.line) if t.line.isdecimal() else None


def _times(new: float, old: float) -> str:
    ratio = max(new, 1e-3) / max(old, 1e-3)
    if 1 / 1.25 < ratio < 1.25:
        return "about as long"
    factor = max(ratio, 1 / ratio)
    shown = f"{factor:.1f}" if factor < 10 else f"{factor:,.0f}"
    return f"{shown} times as long" if ratio > 1 else f"1/{shown} of the time"


def _applied(graph: Graph, space: Workspace, chosen: Mapping[Tensor, _Choice]) -> Graph:
    program = graph.outputs[0].args[0]
    early = {t: read for choice in chosen.values() for t, read in choice.early.items()}

    def swap(t: Tensor) -> Tensor | None:
        if isinstance(t.op, ir.Result) and t.args[0] in chosen:
            return chosen[t.args[0]].results.get(t.op.number)
        return early.get(t)

    def statements(scope: Tensor) -> Iterator[Tensor]:
        for statement in scope_parts(scope).statements:
            if choice := chosen.get(statement):
                made = space.cone(choice.roots, lambda t: t not in space.written)
                yield from (t for t in made if isinstance(t.op, ir.If) and t not in space.written)
            yield from [statement] if not choice or choice.statements is None else choice.statements

    def operands(t: Tensor) -> Sequence[Tensor]:
        return [*scope_parts(t).results, *statements(t)] if isinstance(t.op, ir.Scope) else t.args

    def needs(t: Tensor) -> Sequence[Tensor]:
        if other := swap(t):
            return [other]
        return operands(t) if isinstance(t.op, ir.Scope) else space.needs(t)

    new: dict[Tensor, Tensor] = {}
    binds: list[Tensor] = []
    for t in postorder(graph.outputs, needs):
        if other := swap(t):
            new[t] = new[other]
            continue
        args = (*(new[a] for a in operands(t)), *(binds if t is program else ()))
        with written_at(t.line):
            new[t] = t if args == t.args else rebuilt(t, args)
        if isinstance(t.op, ir.Bind):
            binds.append(new[t])
    return Graph.of(graph.inputs, [new[t] for t in graph.outputs])
