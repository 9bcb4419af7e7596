"""`jit(dims=...)`: one program for all sizes, and NumPy's answer at each."""

import numpy as np
import pytest

from eggtile import jit, tensor
from eggtile.errors import Error
from fuzz.state.twins import counting
from tests.frontends.numpy.oracle import sample


def test_one_program_serves_all_sizes(counts):
    def fn(x, mask):
        return (x * mask[:, None]).sum(0) / (x.shape[0] + 1), x.shape[0]

    jitted = jit(fn, dims={"x": ("n", None), "mask": {-1: "n"}})
    for n in (5, 0, 1, 33, 5, 5):
        x, mask = sample((n, 3)), sample(n, seed=1)
        got, count = jitted(x, mask)
        np.testing.assert_allclose(got, fn(x, mask)[0], atol=1e-6)
        assert (type(count), count) == (int, n)
    assert counts["traces"] == 1
    with pytest.raises(ValueError, match=r"n is 5 in 'x' \(axis 0\) but 1 in 'mask' \(axis 0\)"):
        jitted(x, mask[:1])
    with counting():  # it is the same code but for a width, so interpreting it is enough
        assert jitted(sample((5, 2)), mask)[0].shape == (2,)
    assert counts["traces"] == 2
    assert jitted.program(x, mask) is jitted.program(x[:2], mask[:2])


def test_sizes_that_break_a_requirement_get_their_own_trace(counts):
    jitted = jit(lambda x: x[:4] + x[1], dims={"x": ["n"]})
    for n in (9, 2, 4, 2):
        x = sample(n)
        np.testing.assert_array_equal(jitted(x), x[:4] + x[1])
    assert counts["traces"] == 2
    with pytest.raises(IndexError, match=r"test_jit_dims.py:\d+: index 1 is out of bounds"):
        jitted(sample(1))


def test_paths_layouts_and_writes(counts):
    def step(state, *, x):
        state["rows"][0] += x * state["rate"]

    jitted = jit(step, dims={"state.rows": (..., "n", None), "x": {0: "n"}})
    for n in (4, 7):
        rows, x = sample((3, n)).T, sample((n, 3), seed=1)
        wanted = rows + x * 0.5
        jitted({"rows": [rows], "rate": 0.5}, x=x)
        np.testing.assert_allclose(rows, wanted, atol=1e-6)
    assert counts["traces"] == 1


def test_a_name_does_not_pass_for_a_size_in_text():
    with pytest.raises(Error, match="making text needs the value of n"):
        jit(lambda x: str(x.shape), dims={"x": ["n"]})(sample(3))


@counting()
def test_a_method():
    class Model:
        @jit(dims={"x": ["n"]})
        def total(self, x):
            return x.sum()

    model = Model()
    assert [model.total(np.arange(n)) for n in (3, 5)] == [3, 10]
    assert model.total.program(np.arange(1)) is model.total.program(np.arange(9))


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        (("n",), "dims maps parameters' names to axes"),
        ({"z": ["n"]}, "dims names 'z', but the parameters are x, y, rest"),
        ({"rest": ["n"]}, r"dims cannot name \*rest"),
        ({"x": "n"}, "must be a tuple or a dict"),
        ({"x": ("n", 3)}, "has 3. Give a name, or None"),
        ({"x": (..., "n", ...)}, "has Ellipsis"),
        ({"x": ("n n", None)}, "is not a dimension"),
        ({"x": ("n",)}, r"dims gives 'x' 1 axes, but 'x' has shape \(2, 3\)"),
        ({"x": {2: "n"}}, "dims names axis 2 of 'x'"),
        ({"x": {1: "n", -1: "m"}}, "two names"),
        ({"x": {0: "a * b"}}, "a call cannot tell a and b"),
        ({"y.v": ["n"]}, "dims names 'y.v', but the call has only y.w"),
    ],
)
def test_bad_dims(dims, message):
    with pytest.raises(Error, match=rf"^test_jit_dims.py:\d+: .*{message}"):
        jit(lambda x, y, *rest: x, dims=dims)(sample((2, 3)), {"w": sample(2)})


def test_one_array_written_under_two_names():
    def add(a, b):
        a += b.sum()

    x = sample(3)
    with pytest.raises(Error, match="dims must name its axes alike"):
        jit(add, dims={"a": ["m"], "b": ["n"]})(x, x)


def test_a_dimension_from_elsewhere():
    (n,) = tensor("t", "n").shape
    with pytest.raises(Error, match="uses the dimension n"):
        jit(lambda x: x * n)(sample(3))
