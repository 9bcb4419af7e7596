"""A schedule: what extraction chose, with the bounds that follow from it.

    Plan      the kernels in launch order
    Kernel    a Body, with a step for each loop, threads, and a Layout or Placement for each stage
    Body      loops, and the stages that run in each tile
    Stage     one loop nest: a box of elements, and the expression for each

A kernel runs like this. A *sweep* is one pass over the stream, and most kernels have none or one.

    for each tile of the grid, in parallel:
        for each sweep:
            the stages that run before it
            for each block of the stream:
                the stages that are streaming in it
        the stages that remain, of which the last stores the results
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from eggtile.ir.conditions import Condition
from eggtile.ir.dtypes import DType
from eggtile.ir.expr import Expr, Read, rewrite, walk
from eggtile.ir.formula import Call, Formula, parse, parts, shared_terms
from eggtile.ir.graph import Graph
from eggtile.ir.indexmap import is_backward, magnitude
from eggtile.ir.offers import InPlace, Lanes, Pack, Prepack, StandIn
from eggtile.ir.ops import FUNCTIONS, Cost
from eggtile.ir.signature import Donated
from eggtile.ir.sized import Extent
from eggtile.ir.strides import InputStrides
from eggtile.ir.tensor import Tensor, Update
from eggtile.ir.threads import Instruction, Spread
from eggtile.process.forks import cached_property
from eggtile.targets.dots import DotInstruction

Reading: TypeAlias = type[InPlace | Pack | Prepack]  # of a product's factor, on a CPU


class Span(NamedTuple):
    """The indices `scale * i + j`, for each i in the current tile of `loop` and j from lo to hi.
    With loop 0, just lo to hi."""

    loop: int
    scale: Extent
    lo: Extent
    hi: Extent

    @property
    def single(self) -> bool:
        return not self.loop and self.lo == self.hi

    def length(self, steps: Mapping[int, int]) -> Extent:
        """How many indices it covers in a tile that no edge cuts."""
        return magnitude(self.scale) * (steps.get(self.loop, 1) - 1) + self.hi - self.lo + 1

    def bounds(self, loops: Mapping[int, Extent]) -> tuple[Extent, Extent]:
        """The least and greatest index over all tiles."""
        sweep = self.scale * (loops[self.loop] - 1) if self.loop else 0
        return (self.lo + sweep, self.hi) if is_backward(self.scale) else (self.lo, self.hi + sweep)


class History(NamedTuple):
    """The rows before a stage's own, which it keeps from earlier blocks: see `sliding.py`."""

    along: str
    rows: int


@dataclass(eq=False)
class Stage:
    """For each point of `kept`: fold `term` over `reduced`, if there is one, and store `values`.

    A "stream" stage joins each block's fold to an accumulator, after its `move` if it is a
    reducer's follower. A "running" stage is that reducer's leader, and stores its `stand_in`; or
    it is a tally, and stores what it had come to before the block. A "scan" stores each step of its
    fold, which is along the axis of `kept` that `reduced` names too.

    With a `scatter`, the two `values` are its value and its index, and the nest has no fold.
    """

    tensor: Tensor
    kind: Literal["plain", "stream", "running", "scan"]
    kept: dict[str, Span]  # a variable for each axis of the tensor
    sweep: int  # the pass over the stream that it runs in, or before
    streaming: bool  # whether it runs in that pass
    reduced: dict[str, Span] = field(default_factory=dict)
    function: str = ""
    rounding: DType | None = None  # a narrower type, that each step of a scan is rounded to
    term: Expr | None = None
    product: Tensor | None = None  # the Matmul, if the fold is one
    move: Formula | None = None
    against: tuple[Expr, ...] = ()  # what the move reads: the stand-in, and then the givens
    stand_in: StandIn | None = None
    values: tuple[Expr, ...] = ()
    scatter: Tensor | None = None  # whose values the tensor is
    history: History | None = None

    @property
    def held(self) -> dict[str, Span]:
        """What its scratch covers."""
        if not self.history:
            return self.kept
        span = self.kept[self.history.along]
        return self.kept | {self.history.along: span._replace(lo=span.lo - self.history.rows)}

    @property
    def ordered(self) -> list[str]:
        """The variables that one thread must walk, in C order."""
        return [f"i{axis}" for axis in self.scatter.index_axes] if self.scatter else []

    @property
    def spans(self) -> dict[str, Span]:
        return self.kept | self.reduced

    @property
    def roots(self) -> tuple[Expr, ...]:
        return (*filter(None, [self.term]), *self.against, *self.values)

    @property
    def factor_dtypes(self) -> tuple[str, ...]:
        """Of a product, by name."""
        return tuple(x.dtype.name for x in self.product.args) if self.product else ()

    @property
    def leader(self) -> "Stage | None":
        read = self.against[0] if self.against else None
        return read.source if isinstance(read, Read) else None

    @property
    def is_tally(self) -> bool:
        return self.kind == "running" and not self.stand_in

    @cached_property
    def dear_moves(self) -> list[Cost]:
        """Of the functions in its move that cost much, and that its leader does not work out."""
        if self.move is None:
            return []
        shared = {part for term in shared_terms(self.move) for part in parts(term)}
        calls = (c for c in dict.fromkeys(parts(self.move)) if isinstance(c, Call))
        costs = (FUNCTIONS[call.function].cost for call in calls if call not in shared)
        return [cost for cost in costs if cost not in (Cost.SIMPLE, Cost.COMPOUND)]

    def rewrite(self, change: Callable[[Expr], Expr]) -> None:
        """Change its expressions from the leaves up, in place."""
        new = rewrite(self.roots, change)
        self.term = self.term and new[self.term]
        self.against = tuple(new[read] for read in self.against)
        self.values = tuple(new[value] for value in self.values)

    # These two are read only once the stage is complete.

    @cached_property
    def terms(self) -> list[Expr]:
        return walk([self.term] if self.term else [])

    @cached_property
    def expressions(self) -> list[Expr]:
        return walk(self.values)


class Cut(NamedTuple):
    """Where some work is left out. `cuts.py` has the condition's variables."""

    where: Condition
    rules: tuple[str, ...]


class Cuts(NamedTuple):
    blocks: Mapping[int, Cut] = {}  # of the stream, for each sweep that skips some
    tiles: Cut | None = None  # of the grid
    filling: Stage | None = None  # which stores the results there, once the other tiles are done


@dataclass(frozen=True, eq=False)
class Body:
    results: tuple[Tensor, ...]
    region: int
    loops: dict[int, Extent]  # extents: the grid from the outside in, and then the stream
    stages: tuple[Stage, ...]  # in order; the last writes the results, and the rest scratch
    computed: tuple[Tensor, ...]
    rules: tuple[str, ...]
    copyable: frozenset[int]  # the loops along which some load would be worth a copy
    cuts: Cuts = field(default=Cuts())
    lanes: Mapping[int, Lanes] = field(default_factory=dict)  # by the bytes of an element
    questions: tuple[int, ...] = ()  # how many options each had: see `decisions.py`

    @property
    def scatter(self) -> Tensor | None:
        """The scatter that its one result is deposited in, if there is one."""
        return self.stages[-1].scatter

    def shared_terms(self, leader: Stage) -> list[Formula]:
        """The parts of its followers' moves that a "running" stage works out for them."""
        moves = (s.move for s in self.stages if s.leader is leader and s.move is not None)
        return list(dict.fromkeys(term for move in moves for term in shared_terms(move)))

    def dearest_step(self, stage: Stage) -> Cost:
        """Of the functions with which a "running" stage ends each block. The rest cost little."""
        assert stage.stand_in
        formulas = [parse(stage.stand_in.value), *self.shared_terms(stage)]
        calls = (part for formula in formulas for part in parts(formula) if isinstance(part, Call))
        costs = {Cost.COMPOUND, *(FUNCTIONS[call.function].cost for call in calls)}
        return max(costs, key=list(Cost).index)


class Layout(NamedTuple):
    """How a stage's loop nest uses registers."""

    vector: str | None = None  # the variable that lies along the lanes
    lanes: int = 1
    vectors: int = 1  # side by side
    row: str | None = None  # the variable that is unrolled
    rows: int = 1
    operand: Reading | None = None  # how a product reads its vectors
    side: int = 0  # which factor that is
    resident: int = 0  # how many bytes of it are walked at a time
    rules: tuple[str, ...] = ()
    dot: DotInstruction | None = None  # that a product takes its steps by

    @property
    def group(self) -> int:
        """Steps of the fold that each lane takes at once."""
        return self.dot.group if self.dot else 1

    @property
    def panel(self) -> int:
        """Columns in each panel of a prepacked weight. Most blocks can share one packing."""
        return self.lanes * (self.vectors if self.vectors % 2 else 2)


class Factor(NamedTuple):
    """A stage that holds one factor of a product, with zeros past the contracted axis's end."""

    contracted: str
    quantum: int  # that the contracted axis is padded to a multiple of
    inner: str  # the variable that is contiguous
    dtype: DType
    copy: Literal["", "async", "tensor"] = ""  # how it is fetched ahead of the stream, if it is


class Placement(NamedTuple):
    """How a stage lies on a block's threads, and where its values are kept."""

    spreads: tuple[tuple[str, Spread], ...]  # for each variable, from the inside out
    home: Literal["registers", "shared", "global"]
    shape: tuple[tuple[str, int], ...]  # of its scratch, from the inside out
    factor: Factor | None = None
    instruction: Instruction = ""  # of a product whose factors are staged


@dataclass(frozen=True, eq=False)
class _Kernel:
    body: Body
    steps: dict[int, int]
    threads: int  # of the pool, or of a block
    parts: int  # that the stream is split into
    rules: tuple[str, ...]
    seconds: float  # predicted
    bound: Literal["memory", "arithmetic", "latency", "its own cost"]


@dataclass(frozen=True, eq=False)
class CpuKernel(_Kernel):
    layouts: tuple[Layout, ...]
    vector_loop: int  # that the lanes lie along; 0 for each stage's last axis
    bypass: frozenset[Tensor]  # results that are stored past the caches
    filling: Layout | None = None  # of the stage that fills the tiles that are cut


@dataclass(frozen=True, eq=False)
class GpuKernel(_Kernel):
    layouts: tuple[Placement, ...]
    slots: int  # of each factor that is fetched ahead
    resident: int  # blocks that fit on a core


@dataclass(frozen=True, eq=False)
class CustomKernel(_Kernel):
    """A custom op. Its body is what happens to each element that it stores."""

    layouts: tuple[()]
    call: Tensor
    siblings: tuple[Tensor, ...]  # all the results of that call that the program uses


Kernel: TypeAlias = CpuKernel | GpuKernel | CustomKernel


class Destination(NamedTuple):
    home: Tensor | int  # a stored tensor, or the number of an output that is a copy
    slice: Update | None = None  # of that


@dataclass(frozen=True)
class Launch:
    """A kernel, and where its results go."""

    kernel: Kernel
    into: tuple[Destination, ...]
    runner_up: Kernel | None = None
    sources: Mapping[Tensor, Tensor] = field(default_factory=dict)  # loads that a copy stands for
    gated: bool = False  # it writes to a donated input, and so runs only if every check has passed


@dataclass(frozen=True)
class Plan:
    graph: Graph
    launches: tuple[Launch, ...]
    homes: Mapping[Tensor, Tensor | int]  # those that lie in another's memory, or in an output
    threads: int
    donated: Donated = ()
    strides: InputStrides = ()

    @property
    def seconds(self) -> float:
        return sum(launch.kernel.seconds for launch in self.launches)
