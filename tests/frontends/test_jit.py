"""`jit` from end to end, through compiled programs."""

import dataclasses
import functools
import gc
import pickle
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from eggtile.errors import Error, Unsupported
from eggtile.frontends import tensor, trace_function
from eggtile.jit import jit
from tests.frontends.oracle import sample


def counted(fn):
    """`jit(fn)`, and a list that grows by one for each trace."""
    traces = []

    @functools.wraps(fn)
    def noted(*args, **kwargs):
        traces.append(None)
        return fn(*args, **kwargs)

    return jit(noted), traces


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


def test_floats_are_inputs_and_ints_specialise():
    fn, traces = counted(lambda x, scale, n: x * scale + n)
    x = sample(5)
    for scale, n, count in (0.1, 1, 1), (0.7, 1, 1), (0.7, 2, 2), (0.3, 1, 2):
        got = fn(x, scale, n)
        assert got.dtype == "float32" and len(traces) == count
        np.testing.assert_array_equal(got, x * scale + n)


def test_shapes_dtypes_and_layouts_alternate():
    fn, traces = counted(lambda x: x + 1)
    x = sample((3, 3))
    for given in [x, x.T, x[::-1], x[:2], x.astype("float64")] * 2:
        got = fn(given)
        assert got.dtype == given.dtype
        np.testing.assert_array_equal(got, given + 1)
    assert len(traces) == 5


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


def test_results_are_fresh():
    x = np.ones(3)
    first, second = jit(lambda x: (x, x))(x)
    assert not any(np.shares_memory(*pair) for pair in [(first, second), (first, x), (second, x)])


def test_captured_values_are_read_when_traced():
    w = np.arange(3.0)
    fn = jit(lambda x: x + w)
    before = fn(np.zeros(3))
    w += 1
    np.testing.assert_array_equal(fn(np.zeros(3)), before)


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


def test_each_object_has_its_own_programs():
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


def test_threads_share_one_trace():
    fn, traces = counted(lambda x: x * 3)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: fn(np.full(2 + i % 2, float(i)))[0], range(200)))
    assert results == [3 * i for i in range(200)] and len(traces) == 2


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


def test_rebinding_an_attribute_of_an_argument_is_refused():
    def step(state):
        state.u = state.u + 1

    with pytest.raises(Unsupported, match="or an attribute"):
        trace_function(step, [types.SimpleNamespace(u=sample(2))])
