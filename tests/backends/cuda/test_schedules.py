"""What the rules and the cost model make of full-sized programs. Nothing here runs."""

import re

import numpy as np
import pytest

import eggtile as et
from tests.backends.cuda.resources import resources

SM80, SM90 = et.Target("cuda-sm80"), et.Target("cuda-sm90")


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def only_kernel(expr, target, **options):
    """Its schedule and its PTX. It has no spills."""
    program = et.optimize(expr, target, **options)
    (kernel,) = program.kernels
    assert all(used.stack_bytes == 0 for used in resources(program.source(), target).values())
    assert "#include" not in program.source()
    assert "asm" not in program.source()[program.source().index('extern "C"') :]
    return kernel.schedule, program.source("ptx")


def product(dtype):
    a, b = (et.tensor(name, (4096, 4096), dtype) for name in "ab")
    return np.maximum(a @ b, 0).astype(dtype)


@pytest.mark.parametrize(
    ("target", "wanted", "unwanted"),
    [
        (SM80, ("mma.sync", "cp.async.cg"), "wgmma"),
        (SM90, ("wgmma.mma_async", "cp.async.bulk.tensor"), "mma.sync"),
        (SM90.replace(features={"cp.async", "mma", "wgmma"}), ("wgmma", "cp.async.cg"), "bulk"),
    ],
)
def test_a_product_uses_what_the_target_has(target, wanted, unwanted):
    _, ptx = only_kernel(product("bfloat16"), target)
    assert all(instruction in ptx for instruction in wanted)
    assert unwanted not in ptx


@pytest.mark.parametrize("target", [SM80, SM90], ids=["sm80", "sm90"])
def test_a_16_bit_product_is_stored_16_bytes_at_a_time(target):
    stores = re.findall(r"st\.global\S*", only_kernel(product("float16"), target)[1])
    assert stores
    assert all(".v4." in store for store in stores)


def test_a_float32_product_is_tiled_in_registers_and_keeps_off_tensor_cores():
    schedule, ptx = only_kernel(product("float32"), SM90)
    rows, columns = re.search(r"by FMA.*registers, (\d+) x (\d+)", schedule).groups()
    assert int(rows) * int(columns) >= 64
    assert "mma" not in ptx


def test_less_shared_memory_makes_smaller_rings():
    def shared(target):
        program = et.optimize(product("float16"), target)
        return program._compiled.executable.launches[0].shared_bytes

    assert shared(SM90.replace(gpu={"block_bytes": 49152})) <= 49152 < shared(SM90)


def test_a_row_is_read_once_in_16_byte_pieces():
    schedule, ptx = only_kernel(softmax(et.tensor("x", (16384, 4096))), SM90)
    held = int(re.search(r"input: .*registers, (\d+) a thread", schedule)[1])
    assert len(re.findall(r"ld\.global", ptx)) == len(re.findall(r"ld\.global\S*\.v4", ptx))
    assert len(re.findall(r"ld\.global", ptx)) == held // 4


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("target", "dtype", "math"), [(SM80, "float16", "reorder"), (SM90, "bfloat16", "fast")]
)
def test_attention_is_one_pass_on_tensor_cores(target, dtype, math):
    q, k, v = (et.tensor(name, (64, 2048, 64), dtype) for name in "qkv")
    result = softmax(q @ k.swapaxes(1, 2) * 0.125).astype(dtype) @ v
    schedule, _ = only_kernel(result.astype(dtype), target, math=math)
    assert "1 pass over 2048" in schedule
    assert schedule.count("on tensor cores") == 2
