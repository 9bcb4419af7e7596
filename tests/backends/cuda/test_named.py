"""Named dimensions on a GPU: one variant at a time in the emulator, and whole programs."""

import gc
import math

import numpy as np
import pytest

import eggtile as et
from eggtile.ir.dims import evaluate
from eggtile.ir.sized import Assumptions
from eggtile.options import Options
from tests.backends.cuda import named
from tests.backends.cuda.schedules import favouring
from tests.runtime.cuda.mock.arrays import Interfaced, Packed

rng = np.random.default_rng(0)
equal = np.testing.assert_array_equal


def integers(*shape, dtype="float32"):
    return rng.integers(-2, 3, shape).astype(dtype)


def unbounded(fn, shapes, dtype, options, **typical):
    sizes = Assumptions(typical, dict.fromkeys(typical, (0, math.inf)))
    emulation = named.Emulation(fn, [(shape, dtype) for shape in shapes], sizes, options)
    source = emulation.executable.source
    return emulation, source[source.index('extern "C"') :]


@pytest.mark.sampled(5)
@pytest.mark.parametrize("seed", [1, 2, 3, 5, 6, 9, 14, 16, 28])
def test_rows(seed):
    named.check_rows(seed)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("seed", range(1, 6))
def test_product(seed):
    named.check_product(seed)


def test_attention():
    named.check_attention(1)


@pytest.mark.parametrize(("way", "copy"), [("wgmma", "tensor_copy"), ("mma", "copy_async<16>")])
def test_named_rows_are_copied_ahead_even_if_they_are_contracted_and_none(way, copy):
    options, shapes = Options(favouring(way)), [("k", 64)] * 2
    run, source = unbounded(lambda a, b: a.T @ b, shapes, "float16", options, k=1024)
    assert copy in source
    for k in (0, 1, 130, 1100):
        a, b = integers(2, k, 64, dtype="float16")
        equal(run({"k": k}, a, b)[0], a.T @ b)


@pytest.mark.parametrize(("columns", "vectors"), [("n", False), (1024, True)])
def test_vectors_need_alignment_at_every_size(columns, vectors):
    options = Options(et.Target("cuda-sm90"))
    _, source = unbounded(np.negative, [("m", columns)], "float32", options, m=4096, n=1024)
    assert ("load<4>" in source) == vectors
    assert "ll * " in source  # and offsets with no bound have 64 bits


def test_a_tile_of_flattened_rows_has_room_for_the_longest():
    def fn(x):
        e = np.exp(x.reshape(-1)).reshape(x.shape)
        return e / e.sum(-1, keepdims=True)

    assumed = Assumptions({"m": 192, "n": 16}, {"m": (0, math.inf), "n": (0, 512)})
    options = Options("cuda-sm90", schedule={1: {"tile": (4, 16)}})
    run = named.Emulation(fn, [(("m", "n"), "float32")], assumed, options)
    for n in (16, 512):
        x = integers(5, n)
        np.testing.assert_allclose(run({"m": 5, "n": n}, x)[0], fn(x), 1e-5)


def test_a_program_runs_on_both_sides_of_its_variants_limits(gpu):
    x = et.tensor("x", ("n", 64))
    program = et.optimize(x - x.sum(0), "cuda" if gpu else "cuda-sm90")
    limits = program._compiled.variants[0].limits
    last = min(limit // evaluate(size, {"n": 1}) for size, limit in limits)
    for n in (0, 1, 33, last, last + 1):
        values = integers(n, 64)
        equal(program(x=values), values - values.sum(0))


def test_sizes_share_code_and_weights_until_the_program_dies(mock):
    w = integers(8, 4)
    program = et.optimize(et.tensor("x", ("n", 8)) @ w, "cuda")
    for n, kind in [(3, Interfaced), (5, Packed), (0, Interfaced), (3, Packed)]:
        x = integers(n, 8)
        equal(np.asarray(program(x=kind.of(mock, x, 0))), x @ w)
    assert mock.calls["cuModuleLoadData"] + mock.calls["cuModuleLoadDataEx"] == 1
    assert mock.calls["cuMemcpyHtoDAsync"] == 1
    assert mock.calls["cuLaunchKernel"] == 3
    del program
    gc.collect()
    assert mock.calls["cuModuleUnload"] == 1


def test_an_index_into_an_empty_table_is_an_error_and_no_more(gpu):
    x, i = et.tensor("x", ("n", 3)), et.tensor("i", (2,), "int64")
    program = et.optimize(x[i], "cuda" if gpu else "cuda-sm90")
    with pytest.raises(IndexError):
        program(x=integers(0, 3), i=np.array([0, 0]))
    equal(program(x=(table := integers(4, 3)), i=np.array([3, -2])), table[[3, -2]])
