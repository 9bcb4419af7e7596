"""`jit` from end to end, through compiled programs."""

import dataclasses
import functools
import gc
import logging
import math
import pickle
import types
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from eggtile import constant
from eggtile.errors import Error, Unsupported
from eggtile.frontends import tensor
from eggtile.frontends.numpy.tracing.attempts import CallToTrace
from eggtile.frontends.numpy.tracing.calls import trace_call
from eggtile.jit import jit
from tests.frontends.numpy.oracle import sample


@jit
def double(x):
    """Twice x."""
    return x * 2


def test_it_stands_in_for_the_function():
    assert double(np.arange(3.0)).tolist() == [0, 2, 4]
    assert (double.__name__, double.__doc__) == ("double", "Twice x.")
    assert pickle.loads(pickle.dumps(double)) is double


def test_options_are_checked_when_decorating():
    assert jit(math="exact")(np.negative)(np.ones(2)).tolist() == [-1, -1]
    with pytest.raises(Error, match="math"):
        jit(math="loose")
    with pytest.raises(Error, match="takes a function"):
        jit("host")


def test_floats_are_inputs_and_ints_specialise(counts):
    fn = jit(lambda x, scale, n: x * scale + n)
    x = sample(5)
    for scale, n, count in (0.1, 1, 1), (0.7, 1, 1), (0.7, 2, 2), (0.3, 1, 2):
        got = fn(x, scale, n)
        assert got.dtype == "float32" and counts["traces"] == count
        np.testing.assert_array_equal(got, x * scale + n)


def test_shapes_dtypes_and_layouts_alternate(counts):
    fn = jit(lambda x: x + 1)
    x = sample((3, 3))
    for given in [x, x.T, x[::-1], x[:2], x.astype("float64")] * 2:
        got = fn(given)
        assert got.dtype == given.dtype
        np.testing.assert_array_equal(got, given + 1)
    assert counts["traces"] == 5


def test_scalars_and_arrays_of_no_axes_are_told_apart():
    fn = jit(lambda x: x)
    for given in np.array(2.0), np.float64(3), np.array(4.0), 5.0, np.array(6.0):
        got = fn(given)
        assert type(got) is type(given) and got == given


def test_keywords_and_nested_values():
    @jit
    def fn(x, *, params, mode="sum"):
        y = x * params["w"] + params["b"][0]
        return {"y": y, "rest": (getattr(y, mode)(), mode)}

    x, params = np.arange(3.0), {"w": np.full(3, 2.0), "b": [1.0]}
    got = fn(x, params=params)
    assert got["y"].tolist() == [1, 3, 5] and got["rest"] == (9, "sum")
    assert type(got["rest"][0]) is np.float64
    assert fn(mode="max", params=params, x=x)["rest"] == (5, "max")


def test_results_are_new_at_each_call_and_so_are_a_programs():
    x, fn = np.ones(3), jit(lambda x: (x, x + 1, np.arange(3.0)))
    first, second, saved = fn(x), fn(x), fn.program(x)(x=x)
    assert first[0] is x and not np.shares_memory(saved[0], x)
    assert not any(map(np.shares_memory, first[1:], second[1:]))


def test_a_result_has_the_order_that_was_asked_for():
    x = sample((2, 3))
    for result in jit(lambda x: (np.asfortranarray(x + 1), (x + 1).copy("F"), (x.T.copy() + 1).T))(
        x
    ):
        assert result.flags.f_contiguous and np.array_equal(result, x + 1)


def test_a_program_has_a_snapshot_of_what_is_captured():
    w, gain, kept = np.arange(3.0), 2.0, types.SimpleNamespace()

    @jit
    def fn(x, rate):
        kept.x = x
        return x + w * gain * rate

    program = fn.program(np.zeros(3), 1.0)
    w += 1
    assert list(program.inputs) == ["x", "rate"] and not vars(kept)
    assert program(x=np.zeros(3), rate=1.0).tolist() == [0, 2, 4]
    assert fn.program(np.zeros(3), 1.0)(x=np.zeros(3), rate=1.0).tolist() == [2, 4, 6]


@pytest.mark.parametrize("update", ["s.u += x", "s.u = s.u + x", "s.t += 0.5"])
def test_a_program_cannot_carry_state(update):
    scope = {"s": types.SimpleNamespace(u=np.zeros(2), t=0.0)}
    exec(f"def step(x): {update}", scope)
    with pytest.raises(Unsupported, match=r"updates `s\.[ut]`, and a Program has only a snapshot"):
        jit(scope["step"]).program(np.ones(2))
    assert not scope["s"].u.any() and not scope["s"].t


def test_a_constant_is_a_snapshot_that_is_packed():
    w = sample((64, 48))
    frozen, wanted, x = constant(w), w.copy(), sample((32, 64))
    w[:] = 0
    np.testing.assert_allclose(jit(lambda x: x @ frozen)(x), x @ wanted, atol=1e-4)
    assert type(frozen) is np.ndarray and constant(frozen) is frozen
    with pytest.raises(ValueError, match="WRITEABLE"):
        frozen.flags.writeable = True
    for captured, inputs in (frozen, 1), (frozen.T.T, 1), (w, 2):
        traced = trace_call(CallToTrace(functools.partial(np.matmul, x), [captured], {}))[0].traced
        assert len(traced.graph.inputs) == inputs
    for bad in 2.0, {"w": w}, np.ma.ones(2):
        with pytest.raises(Error):
            constant(bad)


def test_a_replaced_constant_is_let_go():
    held = types.SimpleNamespace(w=constant(np.ones(3)))
    fn = jit(lambda x: x * held.w)
    fn(np.ones(3))
    reference, held.w = weakref.ref(held.w), constant(np.arange(3.0))
    assert fn(np.ones(3)).tolist() == [0, 1, 2]
    gc.collect()
    assert reference() is None


def test_steered_traces_share_a_program(counts):
    state = types.SimpleNamespace(queue=[np.full(2, float(i)) for i in range(4)])
    fn = jit(lambda x: x + state.queue.pop())
    assert [fn(np.zeros(2))[0] for _ in range(4)] == [3, 2, 1, 0]
    assert counts == {"traces": 4, "compiles": 1}


def test_warnings_and_logs_come_at_every_call(caplog):
    log = logging.getLogger("user")

    @jit
    def fn(x):
        log.warning("total %s", x.sum())
        warnings.warn("careful", RuntimeWarning, stacklevel=1)
        return x * 2

    for n in 1, 2:
        with pytest.warns(RuntimeWarning, match="careful"):
            fn(np.full(2, n))
    assert caplog.messages == ["total 2", "total 4"]


def test_writes_reach_the_arguments():
    @jit
    def step(a, b):
        a[1:] += b[:-1]
        return b * 2

    for layout in np.ascontiguousarray, np.asfortranarray, lambda a: a[::-1]:
        for twice in False, True, False:
            ours, theirs = (layout(sample((3, 2))) for _ in range(2))
            other = sample((3, 2), seed=1)
            got = step(ours, ours if twice else other)
            np.testing.assert_array_equal(got, step.__wrapped__(theirs, theirs if twice else other))
            np.testing.assert_array_equal(ours, theirs)
    with pytest.raises(ValueError, match="read-only"):
        step(np.broadcast_to(other, (3, 2)), other)


def test_an_index_out_of_range_names_its_line():
    fn = jit(lambda x, i: x[i])
    assert fn(np.arange(4.0), np.array([-1, 1])).tolist() == [3, 1]
    with pytest.raises(IndexError, match=r"test_jit.py:\d+: index 4 is out of bounds") as raised:
        fn(np.arange(4.0), np.array([0, 4]))
    assert isinstance(raised.value, Error)


@pytest.mark.parametrize(
    ("fn", "bad"),
    [
        (lambda x: 1 / float(x.sum()), 0.0),
        (lambda x: float(x.sum()) ** 0.5, -1.0),
        (lambda x: math.log(x.sum(), 2), 0.0),
        (lambda x: math.exp(x.sum()), 1e3),
    ],
)
def test_a_traced_float_raises_where_python_has_no_float(fn, bad):
    jitted = jit(fn)
    for good in 2.0, np.inf, np.nan:
        np.testing.assert_allclose(jitted(np.array([good])), fn(np.array([good])))
    with pytest.raises(Error, match=r"test_jit.py:\d+: .* on Python floats"):
        jitted(np.array([bad]))


def test_an_inner_jit_is_inlined():
    outer = jit(lambda x: double(x) + jit(lambda y: y + x)(1.0))
    assert outer(np.ones(2)).tolist() == [4, 4]
    assert double(tensor("x", 3)).shape == (3,)


class Layer:
    def __init__(self, bias):
        self.bias = bias

    @jit
    def apply(self, x):
        return x + self.bias


def test_a_method_reads_its_own_object_and_does_not_keep_it():
    a, b, x = Layer(1), Layer(2), np.zeros(2)
    assert [a.apply(x)[0], b.apply(x)[0], Layer.apply(a, x)[0]] == [1, 2, 1]
    assert a.apply.program(x) is a.apply.program(x)
    reference = weakref.ref(a)
    del a
    gc.collect()
    assert reference() is None


def test_program_compiles_without_running():
    @jit
    def bump(x):
        x += 1

    x = np.zeros(3)
    assert list(bump.program(x).inputs) == ["x"] and not x.any()


def test_threads_share_one_trace(counts):
    fn = jit(lambda x: x * 3)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: fn(np.full(2 + i % 2, float(i)))[0], range(200)))
    assert results == [3 * i for i in range(200)] and counts["traces"] == 2


@dataclasses.dataclass(frozen=True, slots=True)
class Parameters:
    w: np.ndarray
    rate: float
    steps: int = 2


def test_records_as_arguments_and_results():
    @jit
    def step(p, *, state):
        state.total += p.w
        return dataclasses.replace(p, w=p.w * p.rate**p.steps)

    state = types.SimpleNamespace(total=np.zeros(3))
    for rate in 0.5, 3.0:
        new = step(Parameters(np.ones(3), rate), state=state)
        assert (new.w.tolist(), new.rate, new.steps) == ([rate**2] * 3, rate, 2)
    assert state.total.tolist() == [2] * 3
    assert list(step.program(new, state=state).inputs) == ["p.w", "p.rate", "state.total"]
