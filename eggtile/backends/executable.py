"""What a back end hands to the runtime. It is plain data, so that the cache can keep it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from eggtile.ir.dims import Dim, Polynomial, evaluate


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
    is set, the run ends with its outputs unfinished. The second is the caller's to use.
    """

    code: bytes
    source: str
    arena_bytes: Any  # an int, or a Dim
    sizes: tuple[Dim, ...] = ()
    loops: bool = False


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

    def at(self, sizes: Mapping[str, int]) -> "DeviceLaunch":
        return self._replace(
            blocks=evaluate(self.blocks, sizes),
            maps=tuple(TensorMap(*(evaluate(n, sizes) for n in m)) for m in self.maps),
            pointers=tuple(Pointer(n, evaluate(offset, sizes)) for n, offset in self.pointers),
            sizes=tuple(evaluate(n, sizes) for n in self.sizes),
        )


@dataclass(frozen=True)
class DeviceExecutable:
    """A cubin, whose kernels run one after another. Each buffer is dense, in the device's memory,
    and aligned to 16 bytes. Only a donated output overlaps another buffer."""

    code: bytes
    source: str
    arena_bytes: Polynomial
    launches: tuple[DeviceLaunch, ...]

    def at(self, sizes: Mapping[str, int]) -> "DeviceExecutable":
        """With numbers in place of its named dimensions, and only the launches that have blocks."""
        launches = tuple(k for k in (launch.at(sizes) for launch in self.launches) if k.blocks)
        return replace(self, arena_bytes=evaluate(self.arena_bytes, sizes), launches=launches)
