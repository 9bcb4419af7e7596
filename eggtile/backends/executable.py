"""What a back end hands to the runtime. It is plain data, so that the cache can keep it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, TypeAlias

from eggtile.ir.dims import Dim, Polynomial, evaluate, local_names, substitute
from eggtile.ir.dtypes import DType

REQUESTS = ("call", "reserve", "hand")
# The host copies a result to its address, or may replace that address, or nothing wants the result.
FILLS, MOVES, DROPS = range(3)


@dataclass(frozen=True)
class Executable:
    """An object file with no undefined symbol but C's `memcpy` and `memset`, and what a C compiler
    links unasked: 64-bit division on a 32-bit target, and Windows's own. It exports

        void eggtile_run(void **buffers, Parallel *parallel);

        typedef void Task(void **buffers, int64_t begin, int64_t end, int64_t worker);
        typedef void Parallel(Task *, void **buffers, int64_t count, int64_t grain,
                              int64_t threads);

    `buffers` holds the inputs, the outputs, the weights and last the arena. All are dense and
    aligned to their elements; weights and the arena to 64 bytes. No output overlaps another buffer,
    but for a donated one, which is its input. A strided input's buffer is its footprint.

    `parallel` calls the task on ranges that cover [0, count) once, and returns when all are done.
    Ranges should be at least `grain` long. Calls that overlap in time have different workers, all
    below `threads`. Results do not depend on how the ranges fall.

    If there are `sizes`, one more buffer stands before the arena, with their values as int64s.
    They, and then `arena_bytes` too, are expressions in the program's named dimensions.

    Code that has `loops` calls `parallel` now and then with a count of 0 and no threads, to ask
    whether it should go on. `buffers` then points to two int64s, which are 0 at first. If the first
    is set, the run ends with its outputs unfinished. The second is the caller's to use. The grain
    is 0 if the code is only waiting for other threads. Worker 0 alone asks, from within a task too.

    Code that has `requests` makes those of `tiles/program.py` by a call of `parallel` with -1
    threads. `buffers` then points to `count` int64s, and the host sets the first to -1 if it fails:

        the kind's place in `REQUESTS`, the number, and whether it is enabled
        for each operand    its address, its extents, and its strides in bytes
        for each result     its address, what the host does with that, and its extents
    """

    code: bytes
    source: str
    arena_bytes: Any  # an int, or a Dim
    sizes: tuple[Dim, ...] = ()
    loops: bool = False
    requests: bool = False

    @property
    def asks(self) -> bool:
        """Whether it calls `parallel` for anything but work."""
        return self.loops or self.requests


class Pointer(NamedTuple):
    """An address: so many bytes into one of the program's buffers, as `Executable` orders them."""

    buffer: int
    offset: Polynomial


class TensorMap(NamedTuple):
    """A dense matrix of 16-bit elements, of which the tensor memory accelerator copies boxes 64
    wide, with the 128-byte swizzle. What lies outside the matrix reads as zero."""

    buffer: int
    offset: Polynomial
    rows: Polynomial
    columns: Polynomial
    box_rows: int


class DeviceLaunch(NamedTuple):
    """A kernel takes its tensor maps by value, then its pointers, and then its sizes as int64s.
    A launch of no blocks is skipped. An empty matrix's tensor map is never used."""

    kernel: str
    blocks: Polynomial
    threads: int
    shared_bytes: int  # dynamic
    maps: tuple[TensorMap, ...]
    pointers: tuple[Pointer, ...]
    sizes: tuple[Polynomial, ...] = ()

    @property
    def numbers(self) -> list[Polynomial]:
        """All that may depend on a name."""
        placed = (n for parameter in (*self.maps, *self.pointers) for n in parameter)
        return [self.blocks, *self.sizes, *placed]

    @property
    def varies(self) -> bool:
        return any(isinstance(n, Dim) for n in self.numbers)

    def at(self, sizes: Mapping[str, int]) -> "DeviceLaunch":
        return self._changed(lambda n: evaluate(n, sizes))

    def _changed(self, change: Callable[[Polynomial], Any]) -> "DeviceLaunch":
        return self._replace(
            blocks=change(self.blocks),
            maps=tuple(TensorMap(*map(change, m)) for m in self.maps),
            pointers=tuple(Pointer(n, change(offset)) for n, offset in self.pointers),
            sizes=tuple(map(change, self.sizes)),
        )


# ---- The steps that the host takes. Each means what its namesake in `tiles/program.py` does.


@dataclass(frozen=True)
class DeviceRun:
    launches: tuple[int, ...]  # their positions, in the order to queue them


@dataclass(frozen=True)
class DeviceRepeat:
    counter: str
    trips: "Polynomial | None"
    proceed: Pointer | None
    body: "DeviceSteps"


@dataclass(frozen=True)
class DeviceBranch:
    condition: Pointer
    then: "DeviceSteps"
    otherwise: "DeviceSteps"


@dataclass(frozen=True)
class DeviceBind:
    name: str
    value: Pointer


@dataclass(frozen=True)
class DeviceRequire:
    witness: Pointer
    verdict: int  # a buffer


@dataclass(frozen=True)
class DeviceSwap:
    """Two buffers trade addresses."""

    first: int
    second: int


class DeviceArray(NamedTuple):
    """An operand of a request, with its strides in bytes, or a result, which is dense."""

    start: Pointer
    dtype: DType
    shape: tuple[Polynomial, ...]
    strides: tuple[Polynomial, ...] = ()
    is_reserved: bool = False  # its buffer has a number of its own, and gets its memory here
    is_wanted: bool = True


@dataclass(frozen=True)
class DeviceRequest:
    kind: str
    number: int
    operands: tuple[DeviceArray, ...]
    results: tuple[DeviceArray, ...]
    enabled: Pointer | None


DeviceStep: TypeAlias = (
    DeviceRequest
    | DeviceRun
    | DeviceRepeat
    | DeviceBranch
    | DeviceBind
    | DeviceRequire
    | DeviceSwap
)
DeviceSteps: TypeAlias = tuple[DeviceStep, ...]


def all_device_steps(steps: DeviceSteps) -> Iterator[DeviceStep]:
    """Each, and then those within it."""
    for step in steps:
        yield step
        if isinstance(step, DeviceRepeat):
            yield from all_device_steps(step.body)
        elif isinstance(step, DeviceBranch):
            yield from all_device_steps((*step.then, *step.otherwise))


@dataclass(frozen=True)
class DeviceExecutable:
    """A cubin, whose kernels run one after another, or else as the `steps` say. Each buffer is
    dense, in the device's memory, and aligned to 16 bytes. Only a donated output overlaps another.

    With steps, a launch may have local names. What is swapped or reserved then has a buffer's
    number of its own, after the arena's. It starts at the offset in the arena that `traded` gives.
    """

    code: bytes
    source: str
    arena_bytes: Polynomial
    launches: tuple[DeviceLaunch, ...]
    steps: DeviceSteps | None = None
    traded: tuple[Polynomial, ...] = ()
    verdicts: tuple[int, ...] = ()  # the buffers that the host sets to PASSED, to begin with
    requests: bool = False

    def at(self, sizes: Mapping[str, int]) -> "DeviceExecutable":
        """With numbers in place of its named dimensions. Without steps, only the launches that
        have blocks are left."""
        arena_bytes = evaluate(self.arena_bytes, sizes)
        if self.steps is None:
            launches = tuple(k for k in (k.at(sizes) for k in self.launches) if k.blocks)
            return replace(self, arena_bytes=arena_bytes, launches=launches)

        def bound(x: Any) -> Any:
            if isinstance(x, Dim):
                return substitute(x, sizes) if local_names(x) else evaluate(x, sizes)
            if isinstance(x, DeviceStep):
                return type(x)(*(bound(getattr(x, field.name)) for field in fields(x)))
            if isinstance(x, Pointer | DeviceArray):
                return type(x)(*map(bound, x))
            return tuple(map(bound, x)) if isinstance(x, tuple) else x

        launches = tuple(k._changed(bound) for k in self.launches)
        steps, traded = bound(self.steps), bound(self.traded)
        return replace(self, arena_bytes=arena_bytes, launches=launches, steps=steps, traded=traded)
