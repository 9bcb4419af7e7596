"""The algebra's terms. Build them with `eggtile.ir.build`, which checks their types.

Each extent, offset and step is an `Extent`: an int, or an expression in named dimensions.
"""

import math
from dataclasses import dataclass, field
from typing import TypeAlias

from eggtile.ir.custom import CustomOp
from eggtile.ir.dims import Local
from eggtile.ir.dtypes import DType, NDArray
from eggtile.ir.indexmap import IndexMap, Shape
from eggtile.ir.library import LibraryCall
from eggtile.ir.ops import REDUCTIONS
from eggtile.ir.own import Type
from eggtile.ir.plateaus import Plateau
from eggtile.ir.sized import Extent, all_fixed, varies


@dataclass(frozen=True)
class Input:
    name: str


@dataclass(frozen=True, eq=False)
class Constant:
    """A dense array that nobody else holds. Generated code depends on its type and its plateaus,
    and not on its other values."""

    value: NDArray = field(repr=False)
    plateaus: tuple[Plateau, ...] = ()

    def __repr__(self) -> str:
        return f"Constant({', '.join(map(repr, self.plateaus))})"


@dataclass(frozen=True)
class Weight:
    """Work on constants alone, which is done once, before the program runs."""

    recipe: "Tensor"


@dataclass(frozen=True)
class Scalar:
    """A constant of shape (), which is part of the code."""

    bits: int


@dataclass(frozen=True)
class Iota:
    """0, 1, 2, ... as a vector of int32 or int64."""


@dataclass(frozen=True)
class Size:
    """The value of an expression in named dimensions, as an int64 of shape ()."""

    extent: Extent


@dataclass(frozen=True)
class Map:
    """A row of the op table, on operands that broadcast."""

    function: str


@dataclass(frozen=True)
class Cast:
    pass


@dataclass(frozen=True)
class Reduce:
    """The reduced axes stay, with extent 1."""

    function: str
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Scan:
    function: str
    axis: int


@dataclass(frozen=True)
class Matmul:
    """Operands have rank 2 or more, and their leading axes broadcast.

    They have the result's dtype until `extract/narrowing.py`, after which they may be narrower.
    """


@dataclass(frozen=True)
class View:
    map: IndexMap


@dataclass(frozen=True)
class Reshape:
    """A reshape that merges axes, which no affine map can."""


@dataclass(frozen=True)
class Update:
    """(base, value): base, with value[i] at starts + steps * i. Steps are positive.

    Padding is an update of a constant, and concatenation a chain of updates of a `Blank`.
    """

    starts: tuple[Extent, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True)
class Blank:
    """Elements that updates will overwrite, every one."""


@dataclass(frozen=True)
class Gather:
    """(source, indices): np.take along `axis`. The indices are int64 and in range."""

    axis: int


@dataclass(frozen=True)
class Scatter:
    """(base, indices, values): the inverse of a `Gather`, whose shape `values` has.

    For each index in C order, that place along `axis` is combined with its values by one of the
    functions that reduce, or else they "replace" it. The function works in the dtype of `values`,
    which may be wider, and each result is cast back. The indices are int64 and in range.
    """

    function: str
    axis: int


@dataclass(frozen=True)
class CustomCall:
    """One result of a custom op. With `epilogue`, elementwise work may join its kernel."""

    operation: CustomOp
    result: int
    epilogue: bool


# ---- Control. `control.py` says how these fit together, and takes them apart.


@dataclass(frozen=True)
class Scope:
    """(*results, *statements): a loop's body, a side of a branch, or the whole program."""

    name: str
    results: int


@dataclass(frozen=True)
class Loop:
    """(start, *firsts, *carried, body): a statement. The body's results are (proceed, *nexts).

        carried, proceed = firsts, start
        for counter in range(trips):  # endless, if that is None
            if not proceed: break
            proceed, *carried = body

    Its results are the last carried values. `trips` may be negative.
    """

    counter: Local
    trips: "Extent | None"


@dataclass(frozen=True)
class Carried:
    """One of the values that a loop hands from trip to trip, as a trip begins."""

    loop: str  # its counter
    number: int


@dataclass(frozen=True)
class If:
    """(condition, then, otherwise): a statement, whose results are those of one of two scopes."""


@dataclass(frozen=True)
class Require:
    """(witness,): a statement that ends the program unless the witness of a check is `PASSED`."""

    check: int


@dataclass(frozen=True)
class Library:
    """(enabled, *operands): a statement that calls a library, if the bool `enabled` is true.

    Its results are arrays of these `shapes`, in which a string stands for a size that the call
    decides, and then each of those sizes. `likely` has a guess at each. If the call is not made,
    its results are zeros.
    """

    call: LibraryCall
    shapes: tuple[tuple["Extent | str", ...], ...]
    likely: tuple[int, ...]
    number: int  # no two in a graph have one


@dataclass(frozen=True)
class Bind:
    """(value,): the name stands for this int64, which lies within its bounds."""

    name: Local


@dataclass(frozen=True)
class Result:
    """(owner,): one result of a loop, a branch, a library, or the program's scope."""

    number: int


@dataclass(frozen=True)
class Verdict:
    """(the program's scope,): the witness with which this check ended it, or else `PASSED`."""

    check: int


Control: TypeAlias = Scope | Loop | Carried | If | Require | Library | Bind | Result | Verdict

Op: TypeAlias = (
    Input | Constant | Weight | Scalar | Iota | Size | Blank | Map | Cast | Reduce | Scan | Matmul
    | View | Reshape | Update | Gather | Scatter | CustomCall | Control
)  # fmt: skip


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class Tensor:
    """Tensors compare by identity; within a `Graph`, equal ones are identical."""

    op: Op
    args: tuple["Tensor", ...] = field(repr=False)
    shape: Shape
    dtype: DType
    line: str = ""  # where the user wrote it
    depth: int = field(default=0, repr=False)  # of the longest chain to it, when it was built

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Extent:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> Extent:
        return self.size * self.dtype.itemsize

    @property
    def name(self) -> str:
        """The operation, as NumPy calls it."""
        match self.op:
            case Map(function):
                return function
            case Reduce(function):
                return REDUCTIONS[function]
            case Scan(function):
                return f"cum{REDUCTIONS[function]}"
            case CustomCall(operation):
                return operation.name
            case Library(call):
                return call.label
        return {Cast: "astype", Gather: "take"}.get(type(self.op), type(self.op).__name__.lower())

    @property
    def extents(self) -> tuple[Extent, ...]:
        """All those in its shape and its operation, apart from its operands."""
        numbers: tuple[Extent, ...] = ()
        match self.op:
            case Size(extent):
                numbers = (extent,)
            case Loop(_, trips) if trips is not None:
                numbers = (trips,)
            case View(map):
                numbers = (*map.offsets, *(step for row in map.steps for step in row))
            case Update(starts):
                numbers = starts
            case Library(_, shapes):
                numbers = tuple(n for shape in shapes for n in shape if not isinstance(n, str))
        return (*self.shape, *numbers)

    @property
    def varies(self) -> bool:
        """Whether any of its `extents` has a named dimension."""
        return isinstance(self.op, Size) or varies(*self.extents)

    @property
    def index_axes(self) -> range:
        """Of a scatter, the axes of its values that its indices span."""
        assert isinstance(self.op, Scatter)
        return range(self.op.axis, self.op.axis + self.args[1].rank)

    @property
    def operand_types(self) -> tuple[Type, ...]:
        """Of a custom op's call, which takes only fixed shapes."""
        return tuple(Type(all_fixed(a.shape), a.dtype) for a in self.args)

    @property
    def type(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"
