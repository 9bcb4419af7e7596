"""A saturated fusion and tiling e-graph, as plain values: what extraction chooses a schedule from.

A *goal* is a problem to solve, such as "have this region of that tensor at hand". It is an e-class,
and its e-nodes are the *offers* that meet it, such as "load it" and "compute it into scratch".

Here each kind of goal is a base class, whose fields are its key, and each kind of offer is a
subclass. An offer's fields, in order, are the columns of its table in the e-graph, so the driver
reads rows by these classes alone. `Annotated` gives the values that code can be made for.
`rules/fusion/terms.egg` and `rules/tiling/terms.egg` say what each means to a rule's author.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Annotated, Any, ClassVar, NewType, TypeVar, dataclass_transform

from eggtile.ir.graph import Graph
from eggtile.ir.ops import IMPLEMENTATIONS
from eggtile.ir.regions import STREAM
from eggtile.ir.sized import Sized, typical
from eggtile.ir.tensor import Tensor

Goal = NewType("Goal", int)  # the number of an e-class in a `Space`

GOALS: dict[str, type["Offer"]] = {}  # the kinds, by their names in rules
OFFERS: dict[str, type["Offer"]] = {}


@dataclass_transform(eq_default=False, frozen_default=True)
class _Record:
    """Each subclass is a frozen dataclass that compares by identity, as e-nodes do."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)


class Offer(_Record):
    """An e-node: one way to meet a goal."""

    term: ClassVar[str]  # its name in rule files
    goal_kind: ClassVar[type["Offer"]]
    _goal_getters: ClassVar[tuple[Any, ...]]

    rule: str  # that made it

    def __init_subclass__(cls, term: str = "") -> None:
        super().__init_subclass__()
        cls.term = term or cls.__name__
        if Offer in cls.__bases__:
            GOALS[cls.term] = cls.goal_kind = cls
        else:
            OFFERS[cls.term] = cls
        columns = fields(cls)
        cls._goal_getters = tuple(attrgetter(c.name) for c in columns if c.type is Goal)

    @property
    def goals(self) -> tuple[Goal, ...]:
        """Those that are left to meet, if this offer is taken."""
        return tuple([get(self) for get in self._goal_getters])


# ---- Fusion


class Buffer(Offer):
    """Goal: the tensor is in memory."""

    tensor: Tensor


class Kernel(Buffer):
    fill: Goal


class Alias(Buffer):
    operand: Goal


class Overwrite(Buffer):
    base: Goal
    part: Goal


class Fill(Offer):
    """Goal: a kernel writes the tensor."""

    tensor: Tensor


class Grid(Fill):
    region: int
    use: Goal
    definition: Goal


class Deposit(Fill):
    region: int
    values: Goal
    indices: Goal


class Siblings(Offer):
    """Goal: the tensor is one of several results of a kernel."""

    tensor: Tensor


class Share(Siblings):
    number: int  # tensors with the same one may share a kernel


class Use(Offer):
    """Goal: this region of the tensor is at hand."""

    tensor: Tensor
    region: int


class Load(Use):
    pass


class Copy(Use):
    pass


class Stage(Use):
    definition: Goal


class Inline(Use):
    definition: Goal


class Tally(Use):
    """A further term of a reducer's state, which its follower's move reads. It is not in the
    program, and has the type and the reduction of that follower, its `tensor`."""

    reduced: str  # what it reduces, in an element of the operand
    move: str
    operand: Goal
    against: Goal


class Def(Offer):
    """Goal: this region of the tensor is computed from its operands."""

    tensor: Tensor
    region: int


class Generate(Def):
    pass


class Invoke(Def):
    pass


class Apply1(Def):
    a: Goal


class Apply2(Def):
    a: Goal
    b: Goal


class Apply3(Def):
    a: Goal
    b: Goal
    c: Goal


class Index(Def):
    operand: Goal


class Select(Def):
    base: Goal
    value: Goal


class Pick(Def):
    indices: Goal


class Fold(Def):
    operand: Goal


class Prefix(Def):
    operand: Goal


class Dot(Def):
    left: Goal
    right: Goal


class Stream(Def):
    axes: int  # a set of one, of the first operand's
    block: Goal  # the Fold or Dot of one block


class Carry(Def):
    """A stream of a reducer's follower. `formula.py` has the words, and reads the strings."""

    axes: int
    move: str
    finish: str  # what its readers get
    against: Goal  # the stand-in, or a Beside
    block: Goal


class Beside(Def):
    given: Goal  # a tensor or a tally that a move reads
    rest: Goal


class StandIn(Def):
    start: str  # what `old` is at first, if that is declared
    value: str
    operand: Goal


class Code(Offer):
    """Goal: the code of an elementwise function."""

    tensor: Tensor


class Implementation(Code, term="Variant"):
    name: Annotated[str, IMPLEMENTATIONS]


class Support(Offer):
    """Goal: what of the tensor need not be computed."""

    tensor: Tensor


class SkipBlocks(Support):
    pass


class FillTiles(Support):
    pass


class Mirror(Support):
    pass


# ---- Tiling


class Loop(Offer):
    """Goal: the step of a loop of this extent."""

    extent: int


class Step(Loop):
    step: Annotated[int, range(1, 2**63)]


class Threads(Offer):
    """Goal: who runs the kernel that has this region."""

    region: int


class ShareGrid(Threads):
    pass


class SplitStream(Threads):
    parts: Annotated[int, range(1, 2**16)]


class ThreadBlock(Threads):
    threads: Annotated[int, (32, 64, 128, 256, 512, 1024)]


class Order(Offer):
    """Goal: the vector axis in the kernel that has this region."""

    region: int


class AlongLast(Order):
    pass


class AlongLoop(Order):
    loop: Annotated[int, range(1, STREAM + 1)]


class Coalesce(Order):
    threads: Annotated[int, tuple(2**n for n in range(11))]


class Nesting(Offer):
    """Goal: the order of the grid's loops in the kernel that has this region."""

    region: int


class Interchange(Nesting):
    loop: Annotated[int, range(1, STREAM)]


class Halo(Offer):
    """Goal: what becomes of rows that two blocks read, in the kernel that has this region."""

    region: int


class KeepRows(Halo):
    pass


class Vector(Offer):
    """Goal: vectors of elements of so many bytes."""

    itemsize: int


class Lanes(Vector):
    lanes: Annotated[int, (2, 4, 8, 16, 32, 64)]


class Registers(Offer):
    """Goal: what a nest holds in registers: a "map", "transpose", "fold", "scan" or "product"."""

    nest: str


class Block(Registers):
    rows: Annotated[int, range(1, 33)]
    vectors: Annotated[int, range(1, 33)]


class Warps(Registers):
    instruction: Annotated[str, ("fma", "mma", "wgmma")]
    down: Annotated[int, (1, 2, 4, 8, 16)]
    across: Annotated[int, (1, 2, 4, 8, 16)]


class Contraction(Offer):
    """Goal: how a product multiplies and adds, other than by plain arithmetic."""

    tensor: Tensor


class ByInstruction(Contraction):
    name: str  # of one of the target's dot instructions


class Operand(Offer):
    """Goal: how a product reads this factor."""

    tensor: Tensor


_Bytes = Annotated[int, range(1, 2**62)]


class InPlace(Operand):
    resident: _Bytes  # how much of the factor is walked at a time


class Pack(Operand):
    resident: _Bytes


class Prepack(Operand):
    resident: _Bytes


class Shared(Operand):
    pass


class Pipeline(Operand):
    slots: Annotated[int, range(2, 17)]


class TensorCopy(Operand):
    pass


class Thirds(Operand):
    pass


class Result(Offer):
    """Goal: how a kernel stores this tensor."""

    tensor: Tensor


class Bypass(Result):
    pass


OfferT = TypeVar("OfferT", bound=Offer)


@dataclass(frozen=True)
class Space:
    """Every schedule on offer for a graph."""

    graph: Graph
    offers: Mapping[Goal, tuple[Offer, ...]]
    goals: Mapping[tuple[type[Offer], Hashable], Goal]  # by kind and key, if that is one value

    def on_offer(self, kind: type[OfferT], key: Hashable) -> list[OfferT]:
        """The offers of this kind, or all those of this kind of goal, for one key."""
        key = typical(key) if isinstance(key, Sized) else key
        goal = self.goals.get((kind.goal_kind, key))
        return [] if goal is None else self.meeting(goal, kind)

    def meeting(self, goal: Goal, kind: type[OfferT]) -> list[OfferT]:
        return [offer for offer in self.offers.get(goal, ()) if isinstance(offer, kind)]

    def against(self, carry: Carry | Tally) -> list[Goal]:
        """The goals of what its move reads: the stand-in, and then the givens."""
        goal, givens = carry.against, []
        while links := self.meeting(goal, Beside):
            givens.append(links[0].given)
            goal = links[0].rest
        return [goal, *givens]

    def stand_in(self, carry: Carry | Tally) -> StandIn | None:
        """None if its rule is disabled, or did not match."""
        return next(iter(self.meeting(self.against(carry)[0], StandIn)), None)


def tensor_of(offer: Offer) -> Tensor | None:
    """The tensor that it is about. Most of tiling's offers are about none."""
    return getattr(offer, "tensor", None)


def plain_fields(offer: Offer) -> tuple[int | str, ...]:
    """Its numbers and strings, apart from its rule."""
    columns = fields(offer)[1:]
    return tuple(getattr(offer, c.name) for c in columns if c.type not in (Tensor, Goal))
