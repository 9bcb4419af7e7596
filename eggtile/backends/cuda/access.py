"""Where a kernel's buffers lie, and the barriers that keep its threads' accesses in order."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from eggtile.backends.cuda.indices import Indices, Point
from eggtile.backends.cuda.writer import c_type
from eggtile.ir.affine import ZERO, Affine
from eggtile.ir.dtypes import DType
from eggtile.ir.sized import fixed
from eggtile.ir.threads import VECTOR_BYTES
from eggtile.tiles.program import Axis, Buffer

_SWIZZLED = """\
// Where an element lies in a tile that is kept in panels 64 wide, with each row's 16-byte chunks
// permuted so that any 8 rows of a column fall in different banks.
template <u32 ROWS>
DEVICE u32 swizzled(u32 row, u32 column) {
  return column / 64 * (ROWS * 64) + row * 64 + (column % 64 ^ row % 8 * 8);
}"""


def in_registers(buffer: Buffer) -> bool:
    return buffer.chip is not None and buffer.chip.place == "registers"


def is_factor(buffer: Buffer) -> bool:
    return buffer.chip is not None and buffer.chip.factor


class Local(NamedTuple):
    """An array of a thread's own, with an element for each that it holds along some axes. Along
    those that are not `whole`, it has just one run."""

    name: str
    axes: tuple[Axis, ...]
    whole: frozenset[str]
    batched: bool = False  # whether it lacks the runs of earlier batches

    def lengths(self) -> list[int]:
        return [fixed(a.spread.held) if a.name in self.whole else a.spread.run for a in self.axes]

    def element(self, point: Point, indices: Indices) -> str:
        cursors = [point[axis.name] for axis in self.axes]
        if self.batched:
            cursors = [cursor._replace(earlier=ZERO) for cursor in cursors]
        numbers = (
            cursor.held if cursor.axis.name in self.whole else cursor.element for cursor in cursors
        )
        pairs = zip(numbers, self.lengths(), strict=True)
        return self.name + "".join(f"[{indices.text(n)}]" for n, length in pairs if length > 1)


class Memory:
    def __init__(self, indices: Indices) -> None:
        self.indices, self.w = indices, indices.w
        self.names: dict[Buffer, str] = {}
        self.shared_bytes = 0
        self.fenced: set[Buffer] = set()  # that warpgroups read, outside the order of the threads
        self.looping = False
        self._read: set[Buffer] = set()  # since the last barrier
        self._written: set[Buffer] = set()

    def local(
        self, hint: str, dtype: DType, axes: Iterable[Axis], whole: Iterable[Axis], *, zero: bool
    ) -> Local:
        array = Local(self.w.name(hint), tuple(axes), frozenset(axis.name for axis in whole))
        shape = "".join(f"[{n}]" for n in array.lengths() if n > 1)
        initializer = " = {}" if zero else ""
        self.w.line(f"{c_type(dtype)} {array.name}{shape}{initializer};")
        return array

    def shared(self, hint: str, kind: str, nbytes: int, alignment: int = VECTOR_BYTES) -> str:
        """A pointer to so much more of the block's shared memory."""
        start = -(-self.shared_bytes // alignment) * alignment
        self.shared_bytes = start + nbytes
        name = self.w.name(hint)
        self.w.line(f"{kind}* const {name} = ({kind}*)(memory + {start});")
        return name

    def registers(self, buffer: Buffer, offset: Affine, axes: Sequence[Axis]) -> Local:
        """A buffer in registers, as a nest with these axes sees it."""
        along = sorted(
            (axis for axis in axes if offset.coefficient(axis.name)),
            key=lambda axis: -fixed(offset.coefficient(axis.name)),
        )
        assert (offset.const, len(offset.terms)) == (0, len(along)), (
            f"{buffer.name} is out of reach"
        )
        if buffer not in self.names:
            self.names[buffer] = self.local(buffer.name, buffer.dtype, along, along, zero=True).name
        return Local(self.names[buffer], tuple(along), frozenset(axis.name for axis in along))

    def offset(self, buffer: Buffer, offset: Affine, point: Point) -> str:
        if not (buffer.chip and buffer.chip.pitch):
            return self.indices.at(offset, point)
        row, column = (self.indices.at(i, point) for i in offset.divided(buffer.chip.pitch))
        return self.swizzled(buffer, row, column)

    def swizzled(self, buffer: Buffer, row: str, column: str) -> str:
        assert buffer.chip
        self.w.unit.definitions["swizzled"] = _SWIZZLED
        return f"swizzled<{buffer.size // buffer.chip.pitch}>({row}, {column})"

    def vector(
        self, buffer: Buffer, offset: Affine, axes: Sequence[Axis], padded: bool
    ) -> dict[str, int]:
        """The axis along which an access can take several elements, if any, and how many."""
        for axis in reversed(axes):
            width = min(axis.spread.run, VECTOR_BYTES // buffer.dtype.itemsize)
            while width > 1:
                whole = self.indices.divides(axis.extent, width) or (
                    padded and axis.padded % width == 0
                )
                if offset.aligned(axis.name, width) and (whole or (padded and not axis.padded)):
                    return {axis.name: width}
                width //= 2
        return {}

    # ---- Barriers

    @contextmanager
    def ordered(self, reads: set[Buffer], writes: set[Buffer]) -> Iterator[None]:
        """Code with these accesses, after a barrier if one could meet another thread's."""
        if reads & self._written or writes & (self._read | self._written):
            self.barrier()
        yield
        self._read |= reads
        self._written |= writes

    def barrier(self, arrived: Iterable[Buffer] = (), refilled: Iterable[Buffer] = ()) -> None:
        """`arrived` are those whose copies this thread has just waited for, and `refilled` those
        that a tensor copy overwrites next.

        A barrier alone orders neither stores nor loads before a warpgroup's product or a tensor
        copy: see "Async proxy" in the PTX ISA."""
        stored = not self.fenced.isdisjoint([*self._written, *arrived])
        if stored or not self.fenced.issuperset(refilled):
            self.w.line("fence_async();")
        self.w.line("__syncthreads();")
        self._read, self._written = set(), set()

    @contextmanager
    def loop(self, reads: set[Buffer], writes: set[Buffer]) -> Iterator[None]:
        """Each trip but the first follows the reads of the one before."""
        if self._written & (reads | writes):
            self.barrier()
        self._read |= reads
        outer, self.looping = self.looping, True
        yield
        self.looping = outer
