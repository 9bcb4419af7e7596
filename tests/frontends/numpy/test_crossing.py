import itertools

import numpy as np
import pytest

import eggtile as et
from eggtile.ir.tensor import Gather
from tests.programs import interpret, run


def function(*lines):
    scope = {"np": np}
    exec(compile("\n    ".join(["def fn(a, i, j):", *lines]), "user.py", "exec"), scope)
    return scope["fn"]


def grid(n=5):
    return np.arange(n * n * 1.0).reshape(n, n)


def agree(fn, call, make, *indices):
    plain, ours = make(), make()
    fn(plain, *indices)
    call(ours, *indices)
    np.testing.assert_array_equal(ours, plain, str(indices))


@pytest.mark.parametrize("kind", [int, np.int64])
@pytest.mark.parametrize(
    "statement",
    [
        "a[i] = a[:, j]",
        "a[:, j] = a[i]",
        "a[i, ::-1] = a[::-1, j]",
        "a[i] = a[::-1, j]",
        "a[1:, j] = a[None, i, :-1]",
        "a[i] = a.diagonal()[::-1]",
        "a.ravel()[4:21:4] = a[i]",
        "np.copyto(a[i], a[:, j], where=a[0] != 2)",
        "b = np.zeros((5, 5), order='F'); b += a; b[i] = b[:, j]; a[...] = b",
    ],
)
def test_crossing_vectors_give_numpys_answer(statement, kind):
    fn = function(statement)
    for i, j in [(0, 3), (1, 2), (3, 1), (-4, -1)]:
        agree(fn, lambda *args: run(fn, args), grid, kind(i), kind(j))


@pytest.mark.parametrize(
    "statement",
    ["a[:48:2] = a[i : i + 24]", "a[i : i + 16] = a[:48:3]", "a[::-3][:16] = a[::-2][i : i + 16]"],
)
def test_an_element_is_handed_on_along_vectors_of_different_steps(statement):
    fn = function(statement)
    for i in (0, 1, 5):
        agree(fn, lambda *args: run(fn, args), lambda: np.arange(49), i, 0)


def test_named_sizes_and_changing_ints():
    fn = function("a[i] = a[:, j]")
    jitted = et.jit(fn, dims={"a": ("n", "n")})
    for n, (i, j) in zip(range(6, 11), itertools.cycle([(1, 2), (2, 5), (4, 1)])):
        agree(fn, jitted, lambda n=n: grid(n), i + n % 2, j)


@pytest.mark.parametrize(
    "statement", ["a[i] = a[j]", "a[:, i] = a[:, j]", "a[i] = a[:, i]", "a[i] = a.diagonal()"]
)
def test_what_cannot_cross_costs_nothing(statement):
    def gathers(statement):
        graphs = []

        def execute(traced, inputs):
            graphs.append(traced.graph)
            return interpret(traced, inputs)

        run(function(statement), (grid(), np.int64(1), np.int64(2)), execute)
        return sum(isinstance(t.op, Gather) for t in graphs[0].tensors)

    assert gathers(statement) == gathers(f"{statement}.copy()")


def test_where_the_layout_is_not_known_only_a_call_that_crosses_fails():
    fn = function("a[i] = a[:, j]")
    jitted = et.jit(fn)
    agree(fn, jitted, lambda: grid(10)[::2, ::2], np.int64(2), np.int64(2))
    a = grid(10)[::2, ::2]
    with pytest.raises(et.Error, match=r"user.py:2: .* Add \.copy\(\)"):
        jitted(a, np.int64(1), np.int64(2))
    np.testing.assert_array_equal(a, grid(10)[::2, ::2])
