"""Letting the price of fused kernels decide between the chosen form and its close rivals.

The rough estimate supposes that all elementwise work fuses, and sees no tiles or layouts. So it may
take `x @ (a + b)` for `x @ a + x @ b`, though the sum is then packed anew for each tile of x.
`settle` takes a `FormSearch`, and a way to plan a graph. It gives the plan of the form that wins,
and a `Verdict` on each rival.

To price a rival is to offer and plan its kernels, which takes about as long as to compile them. So
that is done only where the estimate is in doubt:

- A rival that does the chosen form's work, or that and more, is taken at its estimate.
- Any other *promises* to cost its estimate, or the cost model's floor if that is more. If the
  chosen kernels cost little more than that, the estimate has proved true of them, and is trusted.
- Equal rivals, in the layers of a network, count as one.

Of the rest, those with most to gain are priced, and only in their *neighbourhood*: the kernels that
they change, and those next to them. Kernels that the planner has priced are not priced again.
"""

import math
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from eggtile.errors import RuleError
from eggtile.extract.algebra import FormSearch, Rival
from eggtile.extract.form_graph import Assembled, Finished, assemble
from eggtile.extract.plan import Planner
from eggtile.extract.selection import ordered
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.forms import Form
from eggtile.ir.indexmap import Shape
from eggtile.ir.sized import typical
from eggtile.ir.tensor import Tensor

# A rival is priced if it promises to save these seconds, and a share of the program's time: the
# first if it takes back what a rule did, and else the second.
_WORTH_SECONDS, _WORTH_UNDOING, _WORTH_TRYING = 1e-6, 0.3, 0.5
_LEAST_GAIN = 0.02  # of a neighbourhood's time, for a rival to win
_MOST_PRICED = 3  # rivals in a round, of which the written program is the first
_ROUNDS = 3  # in which winners are adopted
_SAMPLED = 1 / 8  # of a tensor's elements: if fewer are read, its estimate means little
_MOST_NEIGHBOURS = 8  # kernels that read one tensor, beyond which they are left out


class Verdict(NamedTuple):
    equals: Sequence[Rival]  # one rival, in each layer that has it
    seconds: float  # that one would add
    fused: bool = False  # whether that is by the price of its kernels, or only estimated
    wins: bool = False
    kernels: Collection[int] = ()  # that they change, if they are priced


class Planned(NamedTuple):
    finished: Finished
    planner: Planner


# Offers and plans a graph, which may be a part within another's program.
PlanFor: TypeAlias = Callable[[Assembled, Planner | None], Planned]


def settle(search: FormSearch, plan_for: PlanFor) -> tuple[Planned, list[Verdict]]:
    """It leaves the search with the selection that won. The verdicts are on that one's rivals."""
    selection = search.selection

    def planned() -> Planned:
        return plan_for(assemble(selection, selection.chosen, selection.outputs), None)

    best = planned()
    if not selection.open:
        return best, []
    wholes: dict[str, float] = {}  # the seconds of each whole program so far, by its text
    for left in reversed(range(_ROUNDS + 1)):
        verdicts = _Contest(search, best, plan_for, wholes).verdicts(is_first=left == _ROUNDS)
        before = dict(selection.chosen)
        if not (left and _adopt_winners(search, verdicts)):
            break
        if (challenger := planned()).planner.seconds >= best.planner.seconds:
            search.adopt(before)  # what gained in its neighbourhood has lost beyond it
            break
        best = challenger
    return best, verdicts


def _adopt_winners(search: FormSearch, verdicts: Collection[Verdict]) -> bool:
    """The greatest gains first, and no two that change one kernel."""
    forms: dict[int, Form] = {}
    taken: set[int] = set()
    winners = sorted((v for v in verdicts if v.wins), key=lambda v: v.seconds * len(v.equals))
    for verdict in winners:
        if taken.isdisjoint(verdict.kernels):
            forms.update(pair for rival in verdict.equals for pair in rival.new.items())
            taken.update(verdict.kernels)
    return bool(winners) and (search.adopt(forms) or search.adopt(winners[0].equals[0].new))


class _Contest:
    """Between one selection and its rivals."""

    def __init__(
        self, search: FormSearch, planned: Planned, plan_for: PlanFor, wholes: dict[str, float]
    ) -> None:
        self.search, self.selection = search, search.selection
        self.planner, self.tensors = planner, tensors = planned.planner, planned.finished.tensors
        self.plan_for, self.wholes = plan_for, wholes
        self.groups = [placed.group for placed in planner.fused]
        self.homes = [placed.homes for placed in planner.fused]
        self.classes_of: dict[Tensor, list[int]] = defaultdict(list)
        for c, t in tensors.items():
            self.classes_of[t].append(c)
        self.computers: dict[Tensor, set[int]] = defaultdict(set)  # kernels, by number
        self.loaders: dict[Tensor, set[int]] = defaultdict(set)
        for n, group in enumerate(self.groups):
            for t in (*group.members, *self.homes[n]):
                self.computers[t].add(n)
            for t in group.loads:
                self.loaders[t].add(n)
        self.stored = {c for homes in self.homes for t in homes for c in self.classes_of[t]}
        self.outputs = {build.before_reshapes(t) for t in planner.space.graph.outputs}
        self.outputs.update(planner.space.graph.outputs)
        self.seconds = [*map(planner.seconds_of, self.groups)]
        self.rough = [self._rough_cycles(group.members) for group in self.groups]
        self._present: dict[frozenset[int], float] = {}  # the price of each neighbourhood

    def verdicts(self, is_first: bool) -> list[Verdict]:
        distinct: dict[Hashable, Rival] = {}
        for rival in self.search.rivals():
            distinct.setdefault(frozenset(rival.new.items()), rival)
        kinds: dict[Hashable, list[Rival]] = defaultdict(list)
        for rival in distinct.values():
            kinds[self._spelling(rival)].append(rival)

        doubts = [(self._doubt(equals), equals) for equals in kinds.values()]
        doubts.sort(key=lambda pair: (pair[0] <= 1 or bool(pair[1][0].roots), -pair[0]))
        favourite = min(kinds.values(), key=lambda equals: equals[0].cycles, default=None)
        verdicts: list[Verdict] = []
        for rank, (doubt, equals) in enumerate(doubts):
            cycles = equals[0].cycles
            was_overruled = (
                equals is favourite and cycles < 0 and not is_first
            )  # so it is owed a price
            if (doubt > 1 and rank < _MOST_PRICED) or was_overruled:
                before, after = self._prices(equals[len(equals) // 2])  # the most typical
                if max(before, after) < math.inf:
                    wins = after < before * (1 - _LEAST_GAIN)
                    kernels = {n for rival in equals for n in self._touched(rival)}
                    verdicts.append(Verdict(equals, after - before, True, wins, kernels))
            elif cycles >= 0:
                verdicts.append(Verdict(equals, self.estimate(cycles)))
        return [*verdicts, *self._ruled_out()]

    def _ruled_out(self) -> Iterator[Verdict]:
        """Each is taken to save the share of the program's time that it does of the estimate."""
        for equals in self.search.ruled_out():
            saved = -equals[0].cycles
            whole = max(sum(self.rough), len(equals) * saved * (1 + _LEAST_GAIN))
            yield Verdict(equals, -self.planner.seconds * saved / whole if saved > 0 else 0)

    def _doubt(self, equals: Sequence[Rival]) -> float:
        """What they promise to save, over what is worth a price."""
        first = equals[0]
        if first.cycles >= 0 and self._work(first.old) <= self._work(first.new):
            return 0
        undoes = any(map(self.selection.rules, first.old, first.old.values()))
        share = _WORTH_UNDOING if undoes else _WORTH_TRYING
        worth = max(share * self.planner.seconds, _WORTH_SECONDS)
        return self._promised_gain(equals, worth) / worth

    def estimate(self, cycles: float) -> float:
        """Rough cycles as seconds, were they shared among the cores."""
        options = self.planner.options
        return self._seconds(cycles) / min(options.threads, options.target.cores)

    def _seconds(self, cycles: float) -> float:
        return cycles / self.planner.options.target.rates.ghz * 1e-9

    def _rough_cycles(self, members: Collection[Tensor]) -> float:
        classes = sorted(c for t in members for c in self.classes_of[t])
        return sum(self.selection.score(c, self.selection.chosen[c]).cycles for c in classes)

    def _work(self, forms: Mapping[int, Form]) -> Counter[Hashable]:
        """What fusion sees of them. That leaves out elementwise functions, and axes of extent 1."""
        work, selection = Counter[Hashable](), self.selection

        def source(c: int) -> int:
            form = forms.get(c, selection.chosen[c])
            return form.operands[0] if _only_unit_axes(form.tensor) else c

        for c, form in forms.items():
            t = form.tensor
            if c in selection.constant or not t.args or _only_unit_axes(t):
                continue
            if isinstance(t.op, ir.Map):
                read = {*map(source, form.operands)}.difference(forms) - selection.constant
                work[_long_axes(t), frozenset(read)] += 1
            else:
                work[t.name, *map(_long_axes, (t, *t.args))] += 1
            work["guard"] += len(selection.guards(c, form))
        return work

    def _spelling(self, rival: Rival) -> Hashable:
        """The same for equal layers."""
        places = {c: n for n, c in enumerate(dict.fromkeys([*rival.old, *rival.new]))}
        return tuple(
            (f.tensor.name, f.tensor.shape, f.rules, *(places.get(o) for o in f.operands))
            for f in (*rival.old.values(), *rival.new.values())
        )

    def _touched(self, rival: Rival) -> set[int]:
        """The kernels that compute what it changes."""
        changed = (self.tensors[c] for c in rival.old if c in self.tensors)
        return {n for t in changed for n in self.computers[t]}

    def _leaves(self, t: Tensor, kernels: Collection[int]) -> bool:
        """Whether it is needed outside these kernels."""
        return t in self.outputs or any(n not in kernels for n in self.loaders[t])

    def _promised_gain(self, rivals: Sequence[Rival], enough: float) -> float:
        """Seconds, in their neighbourhoods. It may overstate a gain that is not `enough`."""
        kernels = sorted({n for rival in rivals for n in self._neighbourhood(rival)})
        present = sum(self.seconds[n] for n in kernels)
        if any(map(self._is_sampled, rivals[0].old)):
            return present
        promise = self.estimate(sum(self.rough[n] for n in kernels) + sum(r.cycles for r in rivals))
        if present - promise < enough:
            return present - promise
        inside, written = set(kernels), {t for n in kernels for t in self.homes[n]}
        moved = {t for n in kernels for t in self.groups[n].loads} - written
        moved |= {t for t in written if self._leaves(t, inside)}
        members = {t for n in kernels for t in self.groups[n].members}
        kept = members - {self.tensors.get(c) for rival in rivals for c in rival.old}
        new = {c: form for rival in rivals for c, form in rival.new.items()}
        brought = (form.tensor for c, form in new.items() if c not in self.selection.constant)
        floor = self.planner.kernels.model.floor([*kept, *brought], moved)
        return present - max(promise, self._seconds(floor))

    def _is_sampled(self, c: int) -> bool:
        """Whether views read only a little of it, such as its diagonal. Fusion may then compute
        only that, where the estimate and the floor count it all."""
        selection = self.selection
        readers = [
            form.tensor
            for reader, form in selection.lineage.readers[c]
            if selection.readers[reader] and selection.chosen[reader] is form
        ]
        read = sum(typical(t.size) if isinstance(t.op, ir.View) else math.inf for t in readers)
        return 0 < read < _SAMPLED * typical(selection.chosen[c].tensor.size)

    def _neighbourhood(self, rival: Rival) -> frozenset[int]:
        """The kernels that it touches, those on either side, and the guards that follow."""
        pending = sorted(self._touched(rival))
        near = set(pending)
        near.update(*(self.computers[t] for n in pending for t in self.groups[n].loads))
        for n in pending:
            for readers in (self.loaders[t] for t in self.homes[n]):
                if len(readers) <= _MOST_NEIGHBOURS:
                    pending += (r for r in readers - near if self._is_guard(r))
                    near |= readers
        return frozenset(near)

    def _is_guard(self, kernel: int) -> bool:
        return not any(self.classes_of[t] for t in self.homes[kernel])

    def _prices(self, rival: Rival) -> tuple[float, float]:
        """Seconds for its neighbourhood: as it is, and with the rival."""
        selection, kernels = self.selection, self._neighbourhood(rival)
        forms = ChainMap(dict(rival.new), selection.chosen)
        if ordered(rival.new, rival.new) is None:
            return 0, math.inf
        if len(kernels) == len(self.groups):
            own, its = (
                assemble(selection, f, selection.outputs) for f in (selection.chosen, forms)
            )
            self.wholes[str(own.graph)] = self.planner.seconds
            if (text := str(its.graph)) not in self.wholes:
                self.wholes[text] = self.price(its)
            return self.planner.seconds, self.wholes[text]
        written = [t for n in sorted(kernels) for t in self.homes[n]]
        inside = {c for t in written for c in self.classes_of[t]}
        leaving = (self.classes_of[t] for t in written if self._leaves(t, kernels))
        outputs = sorted(
            {c for classes in leaving for c in classes}, key=selection.height.__getitem__
        )
        given = self.stored - inside
        if kernels not in self._present:
            self._present[kernels] = self.price(
                assemble(selection, selection.chosen, outputs, given)
            )
        return self._present[kernels], self.price(assemble(selection, forms, outputs, given))

    def price(self, part: Assembled) -> float:
        try:
            return self.plan_for(part, self.planner).planner.seconds
        except RuleError:  # the rules in force have no kernel for it
            return math.inf


def _long_axes(t: Tensor) -> Shape:
    return tuple(n for n in t.shape if n != 1)


def _only_unit_axes(t: Tensor) -> bool:
    """Whether it only adds or drops axes of extent 1."""
    is_view = isinstance(t.op, ir.View)
    return is_view and _long_axes(t) == _long_axes(t.args[0]) and build.is_reshape(t)
