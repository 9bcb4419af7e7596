"""The conditions under which each way through a function is taken, and the branches that join them.

Guards form a tree, which grows at each test. When two ways merge, they get a branch, and one guard.
So `if a or b:` needs no pattern of its own:

    a, and (not a) and b      merge where the body starts, under the guard `a or (not a and b)`
    that, and neither         merge after it, and together cover the guard that they came from

What is stated under a guard does nothing unless that holds, so it is safe anywhere. It moves into a
side of the branch that ends its guard.
"""

import bisect
import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from eggtile.frontends.numpy.arrays.heap import now
from eggtile.frontends.statements import at_hand, state, unique
from eggtile.ir import build, control
from eggtile.ir.tensor import Map, Tensor


@dataclass(eq=False)
class Guard:
    parent: "Guard | None"
    condition: Tensor | None  # given the parent's
    whole: Tensor | None  # None for always
    share: Fraction = Fraction(1)  # of all ways, were each test a toss
    time: int = field(default_factory=now)
    sibling: "Guard | None" = None
    is_dead: bool = False  # the way has raised
    line: tuple["Guard", ...] = field(init=False, repr=False)  # from the root down to itself

    def __post_init__(self) -> None:
        self.line = (*(self.parent.line if self.parent else ()), self)

    def covers(self, other: object) -> bool:
        depth = len(self.line)
        return isinstance(other, Guard) and other.line[depth - 1 : depth] == (self,)

    def child(self, condition: Tensor, share: Fraction) -> "Guard":
        whole = build.map_("bitwise_and", self.whole, condition) if self.whole else condition
        return Guard(self, condition, whole, share)

    def split(self, condition: Tensor) -> tuple["Guard", "Guard"]:
        opposite = build.map_("invert", condition)
        true, false = (self.child(side, self.share / 2) for side in (condition, opposite))
        true.sibling, false.sibling = false, true
        return true, false

    def living(self) -> "Guard":
        """The program has ended if a way that raises was taken, so nothing need test for that."""
        guard = self
        while guard.parent and guard.sibling and guard.sibling.is_dead:
            guard = guard.parent
        return guard


def shared_depth(a: Guard, b: Guard) -> int:
    depths = range(min(len(a.line), len(b.line)))
    return bisect.bisect(depths, False, key=lambda depth: a.line[depth] is not b.line[depth])


def nearest_pairs(guards: Sequence[Guard]) -> Iterator[tuple[int, int]]:
    """By position, those that parted last first. The first is found without trying all pairs, as
    an unrolled loop leaves a way behind at each trip."""
    climbing = [(-len(guard.line), n) for n, guard in enumerate(guards)]
    heapq.heapify(climbing)
    reached: dict[Guard, int] = {}
    while True:
        height, n = heapq.heappop(climbing)
        if (m := reached.setdefault(guards[n].line[-height - 1], n)) != n:
            break
        heapq.heappush(climbing, (height + 1, n))
    yield (first := (min(m, n), max(m, n)))
    pairs = (pair for pair in itertools.combinations(range(len(guards)), 2) if pair != first)
    yield from sorted(pairs, key=lambda pair: -shared_depth(guards[pair[0]], guards[pair[1]]))


def parting_time(a: Guard, b: Guard) -> int:
    depth = shared_depth(a, b)
    return min(guard.time for guard in (*a.line[depth:], *b.line[depth:]))


def selected(
    a: Guard, b: Guard, these: Sequence[Tensor], those: Sequence[Tensor]
) -> tuple[Guard, list[Tensor]]:
    """The guard of either way, and the tensors of whichever is taken."""
    depth = shared_depth(a, b)
    common, share = a.line[depth - 1], a.share + b.share
    if_a, if_b = (_all_of(guard.line[depth:]) for guard in (a, b))
    either = common
    if share < common.share:
        either = common.child(build.map_("bitwise_or", if_a, if_b), share)
        either.time = parting_time(a, b)
    either = either.living()
    differing = [n for n, t in enumerate(these) if t is not those[n]]
    recorder, sides = at_hand(), []
    for guard, tensors in (a, these), (b, those):
        inside = [each for each in recorder.stated if guard.covers(each.owner)]
        recorder.stated[:] = [each for each in recorder.stated if not guard.covers(each.owner)]
        results = [tensors[n] for n in differing]
        sides.append(control.scope(unique("side"), results, [each.statement for each in inside]))
    if if_a.op == Map("invert") and if_a.args[0] is if_b:
        if_a, sides = if_b, sides[::-1]
    merged = list(these)
    if any(side.args for side in sides):
        enter(either)
        chosen = control.results(state(control.branch(if_a, *sides)))
        for n, t in zip(differing, chosen, strict=True):
            merged[n] = t
    return either, merged


def enter(guard: Guard) -> None:
    recorder = at_hand()
    recorder.guard, recorder.owner = guard.whole, guard


def _all_of(guards: Sequence[Guard]) -> Tensor:
    total, *others = (guard.condition for guard in guards if guard.condition)
    for condition in others:
        total = build.map_("bitwise_and", total, condition)
    return total
