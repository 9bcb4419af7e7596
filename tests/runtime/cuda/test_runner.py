"""Programs on a GPU, real or mock, called with NumPy arrays."""

import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import eggtile as et
from eggtile.backends.executable import TensorMap
from eggtile.frontends import trace_expression
from eggtile.runtime import cache
from tests.runtime.cuda import mock_programs as programs
from tests.runtime.cuda.mock_programs import SHAPE, adder, chain, flip_add, launch, three_steps

X, Y = np.random.default_rng(0).standard_normal((2, *SHAPE), "float32")
equal = np.testing.assert_array_equal


def test_numpy_in_numpy_out(gpu):
    result = adder()(x=X, y=np.asfortranarray(Y))
    assert type(result) is np.ndarray
    equal(result, flip_add(X, Y))


def test_bfloat16(gpu):
    x = X.astype(ml_dtypes.bfloat16)
    equal(programs.flipper("bfloat16")(x=x), x[::-1, ::-1])


def test_weights_an_arena_and_repeated_calls(gpu):
    program = chain()
    for n in range(5):
        equal(program(x=X + n), three_steps(X + n))


def test_into_strided_and_overlapping_arrays(gpu):
    program, x, out = adder(), X.copy(), np.zeros(SHAPE[::-1], ">f4").T
    assert program.into(out, x=x, y=Y) is out
    program.into(x, x=x, y=Y)
    equal([out, x], [flip_add(X, Y)] * 2)


def test_empty_arrays(gpu):
    program = programs.program(et.tensor("x", (0, 3)) + 1)
    assert program(x=np.empty((0, 3), "float32")).shape == (0, 3)


def test_a_failed_check_is_the_error_of_the_cpu(gpu):
    expr = et.tensor("x", (24,))[et.tensor("i", (), "int64")]
    on_gpu = programs.program(expr, launch("pick", 0, 1, 2, 3, threads=1))
    messages = []
    for program in (on_gpu, et.optimize(expr)):
        with pytest.raises(IndexError, match="99") as caught:
            program(x=X.ravel(), i=99)
        messages.append((caught.type, str(caught.value)))
        assert program(x=X.ravel(), i=-1) == X[-1, -1]
    assert messages[0] == messages[1]


def test_large_shared_memory(gpu):
    equal(adder(shared=90 << 10)(x=X, y=Y), flip_add(X, Y))


def test_threads(gpu):
    program, interval = chain(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            results = list(threads.map(lambda n: program(x=X + n), range(40)))
    finally:
        sys.setswitchinterval(interval)
    equal(results, [three_steps(X + n) for n in range(40)])


def test_the_timer_gives_seconds(gpu):
    assert 0 < chain()._launcher.timer(X)() < 1
    assert 0 < et.optimize(et.tensor("x", SHAPE) + 1)._launcher.timer(X)() < 1


def test_source():
    program = adder(target="cuda-sm80")
    assert program.source() == program.source("cuda") == programs.SOURCE
    assert ".entry flip_add" in program.source("ptx")
    with pytest.raises(et.Error, match='"cuda" or "ptx", not \'llvm\''):
        program.source("llvm")


def test_the_cache_keeps_device_executables():
    traced = trace_expression(et.tensor("x", SHAPE) + 1)
    launches = [launch("flip_add", 0, (1, np.int64(16)), maps=(TensorMap(0, 0, 8, 64, 8),))]
    compiled = programs.compiled(traced, launches, "cuda-sm90", arena=64)
    cache.put(key := cache.key("a device executable"), compiled)
    kept = cache.get(key)
    assert (kept.executable, kept.target) == (compiled.executable, compiled.target)
    assert kept.executable.launches[0].maps[0].box_rows == 8
    assert kept.executable.launches[0].pointers[1].offset == 16
