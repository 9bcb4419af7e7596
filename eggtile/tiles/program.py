"""The tile program, which lowering makes and the back ends read.

    Module      functions, in launch order, over buffers
    Function    a grid of parallel Ranges around a block
    block       statements, in order
    statement   Loop(range, block) | Nest(axes, fold, stores)
    Nest        for each point of the axes: fold a term over more axes, then store expressions

A `Range` cuts an extent into *tiles* and walks those; an `Axis` walks elements. To *fold* is to
reduce by one function, as a sum does. The sums of the rows of a 10 x 1000 matrix are:

    for tile in parallel(3):                       Range("tile", extent 10, step 4), in the grid
        for i in range(tile.size):                 a Nest's Axis; the sizes are 4, 4 and 2
            for r in range(1000):                  its Fold's Axis
                folded += x[4000*tile + 1000*i + r]
            y[4*tile + i] = folded                 its Store

Buffers are flat. Offsets and extents are affine in the variables of the enclosing loops, of which a
range binds two: the number of its tile, and that tile's size.

A loop or a grid may skip some tiles: the *idle* ones, where a condition on its variables holds.

On a GPU a block of threads runs each tile of the grid. Each axis then has a `Spread` over those
threads, and each scratch buffer a place on the chip. Neither changes what a program means.

With named dimensions each `Extent` may be `Sized`, but for the size of scratch.

A program with loops or branches has *steps* too, which say when each function runs:

    step        Run(function) | Repeat(counter, steps) | Branch(steps, steps)
                | Bind(name) | Require(witness) | Swap(buffer, buffer) | Request(arrays)

A function's extents and offsets may then have the local names that are bound where it runs. The
size of a buffer has one only if nothing bounds that name. Such a buffer is *reserved*: a `Request`
gets its memory, each time that the name is bound.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from eggtile.extract.schedule import Reading
from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine, address, variable
from eggtile.ir.conditions import NEVER, Condition
from eggtile.ir.custom import CustomOp
from eggtile.ir.dims import Local, Polynomial, local_names
from eggtile.ir.dtypes import BY_NAME, DType
from eggtile.ir.expr import Expr
from eggtile.ir.indexmap import Shape, row_major
from eggtile.ir.own import Type
from eggtile.ir.signature import Donated
from eggtile.ir.sized import Extent, dim_of, most, varies
from eggtile.ir.strides import Strided
from eggtile.ir.tensor import Tensor
from eggtile.ir.threads import Instruction, Spread
from eggtile.targets import Target
from eggtile.targets.dots import DotInstruction

RequestKind: TypeAlias = Literal["call", "reserve", "hand"]


class AtMost(NamedTuple):
    """All that is known of a tile size that depends on a named dimension."""

    bound: float


# The values that the tile size of each enclosing range takes, such as {"tile.size": {4, 2}}.
TileSizes: TypeAlias = Mapping[str, frozenset[int] | AtMost]


@dataclass(frozen=True)
class Chip:
    """Where a GPU keeps scratch. In registers, each thread has just the elements that it wrote."""

    place: Literal["registers", "shared"]
    factor: bool = False  # of a product, which may read all of it
    pitch: int = 0  # of a factor for matrix instructions, which is swizzled in panels
    slots: int = 1  # for copies that run ahead
    thirds: bool = False  # a float32 factor, which is multiplied as three bfloat16s


@dataclass(frozen=True, eq=False)
class Buffer:
    """An "intermediate" passes values between functions, and "scratch" within one tile."""

    name: str
    role: Literal["input", "output", "weight", "intermediate", "scratch"]
    dtype: DType
    size: Extent
    tensor: Tensor | None = None  # that it holds, if that is a whole one
    chip: Chip | None = None
    interleaved: int = 1  # of panels: so many rows lie together, the last of them padded with zeros
    strided: Strided | None = None  # if it is the footprint of an array that is not dense

    def strides(self, shape: Shape) -> tuple[Extent, ...]:
        """Of a whole tensor that it holds."""
        strides = self.strided.reshaped(shape) if self.strided else row_major(shape)
        assert strides is not None
        return strides

    def offset(self, index: Sequence[Affine], shape: Shape) -> Affine:
        """Of an element of the same."""
        return address(index, self.strides(shape)).plus(self.strided.origin if self.strided else 0)

    @property
    def recipe(self) -> Tensor | None:
        """Of a weight: how it is computed from the program's constants."""
        return self.tensor if self.role == "weight" else None

    @property
    def nbytes(self) -> Extent:
        return self.size * self.dtype.itemsize

    @property
    def is_reserved(self) -> bool:
        return self.role == "intermediate" and bool(local_names(dim_of(self.size)))


@dataclass(frozen=True)
class Prefetch:
    """An element that will be wanted soon. It may lie outside its buffer."""

    buffer: Buffer
    offset: Affine


@dataclass(frozen=True)
class Range:
    """[0, extent), cut in tiles of `step`. The last may be shorter."""

    name: str
    extent: Affine
    step: Extent
    nonempty: bool = False  # whether it has one tile even if the extent is 0
    cap: int = 0  # on a step that is worked out at the call

    @property
    def trips(self) -> Extent:
        """Of a range whose extent depends on no other loop."""
        extent = self.extent.const
        return -(-extent // self.step) + (1 // (extent + 1) if self.nonempty else 0)

    @property
    def size_name(self) -> str:
        return f"{self.name}.size"

    @property
    def ends(self) -> tuple[str, str]:
        """The names of the first and last trip that a loop with idle ones must run."""
        return f"{self.name}.first", f"{self.name}.last"

    @property
    def origin(self) -> Affine:
        return Affine(0, ((self.name, self.step),))

    @property
    def size(self) -> Affine:
        numbers = (self.extent.const, *(c for _, c in self.extent.terms))
        even = not self.nonempty and all(c % self.step == 0 for c in numbers)
        return Affine(self.step) if even else variable(self.size_name)

    def within(self, sizes: TileSizes) -> TileSizes:
        """`sizes`, and this loop's."""
        if (extents := values(self.extent, sizes)) is None or not isinstance(self.step, int):
            bound = min(longest(self.extent, sizes), self.cap or most(self.step))
            return {**sizes, self.size_name: AtMost(bound)}
        firsts, lasts = {min(e, self.step) for e in extents}, {e % self.step for e in extents}
        return {**sizes, self.size_name: frozenset((firsts | lasts) - {0})}


def values(extent: Affine, sizes: TileSizes) -> set[int] | None:
    """All that an extent may be, if there are so few that each can have code of its own. With a
    named dimension there are not, and it may be anything up to its `longest`, or even negative."""
    names = sorted(extent.variables())
    known = [some for name in names if isinstance(some := sizes[name], frozenset)]
    if len(known) < len(names) or varies(extent.const, *(c for _, c in extent.terms)):
        return None
    return {extent.evaluate(dict(zip(names, c, strict=True))) for c in itertools.product(*known)}


def longest(extent: Affine, sizes: TileSizes) -> Any:
    """The most that an extent may be: an int, or else infinity."""
    return most(extent.const) + sum(most(c) * max(sizes[str(name)]) for name, c in extent.terms)


@dataclass(frozen=True)
class Axis:
    name: str
    extent: Affine
    block: int = 1  # elements at a time, in registers
    spread: Spread = field(default=Spread())
    padded: int = 0  # the extent up to which a GPU stores zeros


@dataclass(frozen=True)
class Fold:
    function: str
    term: Expr
    axes: tuple[Axis, ...]
    product: bool = False  # the term is a multiplication, which may fuse with the addition
    running: bool = False  # a scan: the stores happen at each step
    rounding: DType | None = None  # a narrower type that each step is rounded to
    instruction: Instruction = ""  # on a GPU, of a product of two padded factors
    dot: DotInstruction | None = None  # on a CPU, of a product whose factors it can hold
    accumulates: bool = False  # it is added to what its store holds, and so may start from that
    swapped: bool = False  # whether the first factor is the dot instruction's second operand

    @property
    def operands(self) -> tuple[DType, ...]:
        """The dtype in which each factor of a product is multiplied."""
        if not self.dot:
            return (self.term.dtype,) * 2
        return tuple(BY_NAME[name] for name in self.dot.operands[:: -1 if self.swapped else 1])


@dataclass(frozen=True)
class Store:
    """With a `lookup`, which is added to the offset, points may meet at an element. They then take
    effect in the order of the nest's axes, and each does so by the `function` of a scatter."""

    buffer: Buffer
    offset: Affine
    value: Expr
    bypass: bool = False  # the caches, if it writes whole lines
    lookup: Expr | None = None
    function: str = "replace"

    @property
    def roots(self) -> tuple[Expr, ...]:
        return (self.value, self.lookup) if self.lookup else (self.value,)


@dataclass(frozen=True)
class Panels:
    """How a product is to read the factor that it loads as vectors."""

    side: int  # which of the two that is
    operand: Reading
    resident: int  # bytes of it that are walked at a time


@dataclass(frozen=True)
class Nest:
    """All values of a point are computed before any is stored."""

    label: str  # for people: its last operation
    axes: tuple[Axis, ...]  # from the outside in
    fold: Fold | None
    stores: tuple[Store, ...]
    vector: str | None = None  # the axis that lies along the lanes
    lanes: int = 1
    panels: Panels | None = None
    prefetches: tuple[Prefetch, ...] = ()  # for each block of the innermost loop
    copy: Literal["", "async", "tensor"] = ""  # how a GPU runs it ahead of the enclosing loop

    @property
    def stored(self) -> list[Expr]:
        return [root for store in self.stores for root in store.roots]

    @property
    def roots(self) -> list[Expr]:
        return [*([self.fold.term] if self.fold else []), *self.stored]

    @property
    def reads(self) -> list[ex.Read]:
        return [e for e in ex.walk(self.roots) if isinstance(e, ex.Read)]

    @property
    def all_axes(self) -> tuple[Axis, ...]:
        return (*self.axes, *(self.fold.axes if self.fold else ()))


@dataclass(frozen=True)
class Loop:
    """The trips for which `idle` holds change nothing, and need not run. The body may ask for the
    numbers of the first and the last of the others. If there are no others, trip 0 is both."""

    range: Range
    body: "Block"
    idle: Condition = NEVER


Statement: TypeAlias = Loop | Nest
Block: TypeAlias = tuple[Statement, ...]


def nests(block: Block) -> Iterator[Nest]:
    for statement in block:
        if isinstance(statement, Loop):
            yield from nests(statement.body)
        else:
            yield statement


@dataclass(frozen=True)
class ThreadBlock:
    threads: int
    resident: int  # on one core, which bounds the registers; 0 leaves that to the compiler
    group: int  # tiles of the last loop but one that run together, to share what they read


@dataclass(frozen=True)
class Custom:
    """A call of a custom op. Each result has a nest, which says where its elements are stored, and
    in which `Folded` stands for the element."""

    operation: CustomOp
    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]
    operands: tuple[Buffer, ...]
    nests: tuple[Nest, ...]
    epilogue: bool  # whether the nest computes more on the way

    @property
    def named(self) -> list[tuple[str, Buffer]]:
        """The buffers that its code may touch by itself."""
        direct = [] if self.epilogue else [nest.stores[0].buffer for nest in self.nests]
        names = [f"input{n}" for n in range(len(self.operands))]
        names += [f"output{n}" for n in range(len(direct))]
        return list(zip(names, [*self.operands, *direct], strict=True))


@dataclass(frozen=True)
class Function:
    name: str
    grid: tuple[Range, ...]
    body: Block
    threads: int = 1
    grain: Extent = 1  # tiles worth handing to a thread at once
    block: ThreadBlock | None = None
    custom: Custom | None = None  # in place of a grid and a body
    work: Extent = 1  # the elements of its result; with none, it must not run
    idle: Condition = NEVER  # the tiles that it leaves out
    gate: tuple[Buffer, ...] = ()  # checks, all of which must have passed for it to run

    @property
    def sizes(self) -> TileSizes:
        sizes: TileSizes = {}
        for loop in self.grid:
            sizes = loop.within(sizes)
        return sizes

    @property
    def nests(self) -> tuple[Nest, ...]:
        return self.custom.nests if self.custom else tuple(nests(self.body))

    @property
    def buffers(self) -> list[Buffer]:
        found = dict.fromkeys(self.custom.operands if self.custom else ())
        for nest in self.nests:
            found |= {read.source: None for read in nest.reads}
            found |= {store.buffer: None for store in nest.stores}
        return list(found)


@dataclass(frozen=True)
class Run:
    function: int  # its position in the module
    brief: bool = False  # whether it is so short that a call of it would show


class Sharing(NamedTuple):
    """A loop's trips are independent, if each thread has its own copy of the `private` buffers."""

    threads: int
    grain: int  # trips worth handing to a thread at once
    private: tuple[Buffer, ...]


@dataclass(frozen=True)
class Repeat:
    """A loop, which is endless if `trips` is None:

    for counter in range(trips):
        if not proceed[0]: break
        body
    """

    counter: Local
    trips: "Polynomial | None"  # which may be negative
    proceed: Buffer | None  # a bool; with none, every trip runs
    body: "Steps"
    carried: tuple[Buffer, ...] = ()  # those that hand values from trip to trip
    work: Polynomial = 1  # about the elements that a trip computes, outside any loop within it
    sharing: Sharing | None = None
    rows: int = 1  # of the loop as it was written, that each trip takes side by side


@dataclass(frozen=True)
class Branch:
    condition: Buffer  # a bool
    then: "Steps"
    otherwise: "Steps"


@dataclass(frozen=True)
class Bind:
    """From here on, the name stands for the int64 that the buffer now holds."""

    name: Local
    value: Buffer


@dataclass(frozen=True)
class Require:
    """Unless the int64 `witness` is `PASSED`, it is copied to `verdict` and the program ends."""

    witness: Buffer
    verdict: Buffer


@dataclass(frozen=True)
class Swap:
    """Two intermediates of one size trade contents, as they may by trading addresses."""

    first: Buffer
    second: Buffer


class Shown(NamedTuple):
    """An array that lies in a buffer. Its offset and its strides count elements."""

    buffer: Buffer
    offset: Polynomial
    shape: tuple[Polynomial, ...]
    strides: tuple[Polynomial, ...]


class Filled(NamedTuple):
    """A buffer that is to get a dense array. If it `moves`, it may take that array's address."""

    buffer: Buffer
    shape: tuple[Polynomial, ...]  # with -1 where any extent will do
    moves: bool


@dataclass(frozen=True)
class Request:
    """Something for the host to do, in Python. If that fails, the program ends.

    call       make the library step of this number, unless the bool `enabled` is false
    reserve    find memory for each result, whose shape is its count of bytes
    hand       give the caller its one operand, as the program's result of this number
    """

    kind: RequestKind
    number: int
    operands: tuple[Shown, ...] = ()
    results: tuple[Filled, ...] = ()
    enabled: Buffer | None = None


Step: TypeAlias = Run | Repeat | Branch | Bind | Require | Swap | Request
Steps: TypeAlias = tuple[Step, ...]


def all_steps(steps: Steps) -> Iterator[Step]:
    """Each, and then those within it."""
    for step in steps:
        yield step
        if isinstance(step, Repeat):
            yield from all_steps(step.body)
        elif isinstance(step, Branch):
            yield from all_steps((*step.then, *step.otherwise))


def with_runs(steps: Steps, runs: Mapping[int, Sequence[Step]]) -> Steps:
    """With these steps in place of each run of that number."""
    found: list[Step] = []
    for step in steps:
        match step:
            case Run(number):
                found += runs[number]
            case Repeat():
                found.append(replace(step, body=with_runs(step.body, runs)))
            case Branch(condition, then, otherwise):
                found.append(Branch(condition, with_runs(then, runs), with_runs(otherwise, runs)))
            case _:
                found.append(step)
    return tuple(found)


@dataclass(frozen=True)
class Module:
    target: Target
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    functions: tuple[Function, ...] = field(repr=False)
    threads: int = 1  # of the pool, on a CPU
    dimensions: tuple[str, ...] = ()  # the names that its sizes are in
    donated: Donated = ()  # each such output starts as its input, whose own buffer goes unused
    steps: Steps | None = None  # without any, each function runs once, in order
    verdicts: tuple[Buffer, ...] = ()  # the outputs that the steps' checks have; each starts PASSED

    def touched(self, step: Step) -> list[Buffer]:
        """The buffers that a step uses, apart from the steps within it."""
        match step:
            case Run(function):
                return self.functions[function].buffers
            case Repeat():
                return [*step.carried, *([step.proceed] if step.proceed else [])]
            case Branch(buffer) | Bind(_, buffer):
                return [buffer]
            case Require(first, second) | Swap(first, second):
                return [first, second]
            case Request(_, _, operands, results, enabled):
                arrays = [x.buffer for x in operands] + [x.buffer for x in results]
                return [*arrays, enabled] if enabled else arrays

    @property
    def weights(self) -> list[Buffer]:
        used = [f.buffers for f in self.functions] + [*map(self.touched, self.requests)]
        return list(dict.fromkeys(b for some in used for b in some if b.role == "weight"))

    @property
    def requests(self) -> list[Request]:
        return [step for step in all_steps(self.steps or ()) if isinstance(step, Request)]
