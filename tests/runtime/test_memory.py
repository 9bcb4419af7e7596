import numpy as np
import pytest

from eggtile.errors import OutOfMemory
from eggtile.ir.dtypes import FLOAT32
from eggtile.runtime import memory
from tests.runtime import programs

N = memory.LARGE


def test_a_large_result_is_recycled_once_it_dies():
    program, x = programs.subtract((N,)), np.ones(N, "float32")
    first, second = program(x=x + x, y=x), program(x=x, y=x)
    assert first.min() == 1 and second.max() == 0
    assert first.flags.writeable and first.ctypes.data % 64 == 0
    address = first.ctypes.data
    del first
    assert program(x=x, y=x).ctypes.data == address


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[5:][::2].view("int32"),
        lambda x: x.view(np.recarray),
        lambda x: x.base,
        lambda x: x.base[1:],
        memoryview,
        np.from_dlpack,
    ],
)
def test_a_view_keeps_its_block(view):
    recycler = memory.Recycler(limit=8 * N)
    kept = view(recycler.array(4 * N, (N,), FLOAT32))
    assert recycler.idle_bytes == 0
    del kept
    assert recycler.idle_bytes == 4 * N


def test_idle_memory_is_bounded_and_the_oldest_goes_first():
    recycler = memory.Recycler(limit=5 * N)
    for blocks, idle in [(1, 1), (2, 3), (3, 5), (6, 5), (2, 5), (1, 3)]:
        recycler.array(blocks * N, (1,), FLOAT32)
        assert recycler.idle_bytes == idle * N
    recycler.release()
    assert recycler.idle_bytes == 0


def test_large_arrays_start_at_different_places_in_a_page():
    arrays = [memory.aligned((N,), FLOAT32) for _ in range(8)]
    assert len({array.ctypes.data % 4096 for array in arrays}) == 8


@pytest.mark.parametrize("size", [0, 1, 100, N, 2**20 + 1])
def test_aligned(size):
    array = memory.aligned((size,), FLOAT32)
    array[:] = 1
    assert array.sum() == size and (size == 0 or array.ctypes.data % 64 == 0)


def test_more_than_the_machine_has():
    with pytest.raises(OutOfMemory, match="the machine has"):
        memory.allocator((2**50,), FLOAT32)()
