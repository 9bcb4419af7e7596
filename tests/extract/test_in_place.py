"""Under `jit` a write costs what is written, and a call that fails has written nothing."""

import signal
import types
import warnings
from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eggtile as et
from eggtile.compilation import compiler_for
from eggtile.frontends.numpy.tracing.attempts import CallToTrace
from eggtile.frontends.numpy.tracing.calls import trace_call
from eggtile.options import Options
from eggtile.runtime.fallback import Fallback
from examples.own_product import RULES, row_product
from fuzz.writes import try_case
from tests.runtime.cuda.conftest import mock  # noqa: F401
from tests.runtime.cuda.mock.arrays import Interfaced
from tests.schedules import interpreted, plan_for

ROWS, COLUMNS = 300, 64
ROW, ALL = COLUMNS, ROWS * COLUMNS


def arguments(last=5):
    a, b = np.random.default_rng(0).integers(-9, 9, (2, ROWS, COLUMNS), "int32")
    return a.copy(), b.copy(), np.array([3, last, 3])


def function_of(text):
    scope = {"np": np}
    exec(f"def fn(a, b, at): {text}", scope)
    return scope["fn"]


# With the elements that its kernels store, apart from its checks.
WRITES = {
    "a[7] += b[0]": ROW,
    "a -= 2 * b": ALL,
    "a += b; b -= a": 2 * ALL,
    "a[1:] = b[:-1] + b[1:]; b[1:] = a[:-1] + a[1:]": 2 * (ALL - ROW),
    "a[1::2] += a[::2]": ALL // 2,
    "a[1:9] += a[:8]": 2 * 8 * ROW,
    "a[0], a[1:3] = a[3].copy(), a[:2].copy()": 5 * ROW,
    "a.reshape(-1)[5:25] = 0": 20,
    "a[at] += b[:3]": 2 * 3 * ROW,
    "np.add.at(a, at, 1)": 3 * ROW,
    "old = a[3].copy(); a[3] = 0; return old, a[2:5] + old": 5 * ROW,
    "a += 1; return b[a[0, :4]]": 2 * ALL + 4 * ROW,  # the check needs the new value
}


@pytest.mark.parametrize(("text", "stored"), WRITES.items())
def test_only_what_is_written_is_stored(text, stored):
    fn, options, theirs = function_of(text), Options("x86-64-v3", threads=1), arguments()
    traced = trace_call(CallToTrace(fn, arguments(), {}, "call"))[0].traced
    plan = plan_for(traced, options)
    sizes = [t.size for launch in plan.launches for t in launch.kernel.body.results]
    assert sum(size for size in sizes if size > 3) == stored
    returned, got = fn(*theirs), interpreted(plan, traced, options, arguments())
    assert traced.donated
    for n, i in traced.donated:
        assert_array_equal(got[n], theirs[i])
    for ours, wanted in zip(got, returned if isinstance(returned, tuple) else (), strict=False):
        assert_array_equal(ours, wanted)


@pytest.mark.parametrize("seed", range(6))
def test_random_writes(seed):
    assert try_case(seed, ["host"]) == "host"


def test_threads_that_store_nothing_do_not_load_what_is_overwritten():
    assert try_case(2313, ["cuda-sm90"]) == "cuda-sm90"


def scattering(a, b, at):
    a += 1
    b[at] += a[:3]


def test_a_failed_check_leaves_every_array_alone():
    jitted = et.jit(scattering, dims={"a": ("n", None)})
    with pytest.raises(IndexError):
        jitted(*(ours := arguments(last=ROWS)))
    for got, wanted in zip(ours, arguments(last=ROWS), strict=True):
        assert_array_equal(got, wanted)
    jitted(*(ours := arguments())), scattering(*(theirs := arguments()))
    assert_array_equal(ours[:2], theirs[:2])


def test_a_gpu_writes_in_place_once_its_checks_have_passed(mock):  # noqa: F811
    jitted, (a, b, at) = et.jit(scattering, target="cuda"), arguments()
    on_device = Interfaced.of(mock, a, 0)
    with pytest.raises(IndexError):
        jitted(on_device, b, np.array([0, ROWS, 0]))
    assert_array_equal([on_device.read(), b], arguments()[:2])
    jitted(on_device, b, at), scattering(*(theirs := arguments()))
    assert_array_equal([on_device.read(), b], theirs[:2])


def test_a_call_that_falls_back_writes_once():
    def step(count, total, a, b, c):
        count += 1
        total += a @ b @ c

    a, b, c = (np.full(shape, 1e20, "float32") for shape in [(200, 200), (200, 200), (200, 2)])
    count, total = np.zeros(3), np.zeros((200, 2), "float32")
    with patch.object(Fallback, "run", autospec=True, side_effect=Fallback.run) as again:
        et.jit(step, disable="tiling")(count, total, np.full_like(a, 1e-25), b, c)
    assert again.call_count == 1
    assert_array_equal(count, 1)
    assert_allclose(total, 4e19, 1e-4)


def test_a_warning_that_raises_comes_before_the_write():
    def step(x):
        x += 1
        warnings.warn("careful", stacklevel=1)

    x = np.zeros(3)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
        et.jit(step)(x)
    assert not x.any()


def test_an_interrupt_waits_for_the_rest_of_the_changes():
    def step(state, a):
        state.x[:2] += 1 + np.sin(a[:, None] * a).max() * 0
        state.steps += 1.0

    state, a = types.SimpleNamespace(x=np.zeros(3), steps=0.0), np.arange(6000.0)
    (jitted := et.jit(step, threads=1))(state, a)
    usual = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.008)  # of CPU time, so within the program
        with pytest.raises(KeyboardInterrupt):
            jitted(state, a)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, usual)
    assert state.x[0] == state.steps == 2


def test_a_custom_op_may_read_the_array_that_takes_its_result():
    def step(x, w):
        x += x @ w
        w[0] = x[0]

    options = {"rules": RULES, "operations": row_product, "force": "row-product"}
    ours, theirs = ([x[:32, :32].astype("float32") for x in arguments()[:2]] for _ in range(2))
    et.jit(step, math="exact", **options)(*ours), step(*theirs)
    assert_array_equal(ours, theirs)


def test_tuning_compares_schedules_on_equal_inputs():
    traced = trace_call(CallToTrace(function_of("a += b"), arguments(), {}, "call"))[0].traced
    compiled = compiler_for(Options(tune=0.3)).compile(traced, traced.graph)
    assert compiled.donated
    assert not compiled.report.stats.tuning.rejected


def test_a_program_leaves_its_inputs_alone():
    jitted, (a, b, at) = et.jit(function_of("a[7] += b[0]")), arguments()
    jitted(a.copy(), b, at)
    (new,) = jitted.program(a, b, at)(a=a, b=b, at=at)
    assert_array_equal(a, arguments()[0])
    assert_array_equal(new[7], a[7] + b[0])
