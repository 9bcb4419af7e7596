"""Tracing with named dimensions: at any size, NumPy's answer or a requirement that fails."""

import itertools
import math
import re

import numpy as np
import pytest

from eggtile.errors import Error
from eggtile.frontends import tensor, trace_expression
from tests.dimensions import CASES, Case, windows
from tests.frontends.numpy.oracle import lines
from tests.frontends.numpy.resized import agrees, run

SHAPES = {"x": ("m", "n"), "v": ("n",), "u": ("m",), "q": ("n", "n"), "i": ("m",), "f": (5,)}
GRID = (0, 1, 2, 3, 4, 8)


def case_of(text):
    """The text may use the inputs of `SHAPES`, and m and n."""
    *statements, last = text.split("; ")
    used = [k for k in SHAPES if k == "x" or re.search(rf"(?<![\w.']){k}(?![\w'=])", text)]
    body = "; ".join(["m, n = x.shape", *statements, f"return {last}"])
    scope = {"np": np, "math": math, "windows": windows}
    exec(compile(f"def fn({', '.join(used)}): {body}", "user.py", "exec"), scope)
    return Case(text, scope["fn"], {k: SHAPES[k] for k in used})


def answered(case, every):
    traced, found = trace_expression(case.expression()), []
    for sizes in every:
        data = case.data(sizes)
        found.append(agrees(traced, data, case.wanted(data)))
    return found


def grid():
    return [{"m": m, "n": n} for m, n in itertools.product(GRID, repeat=2)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_cases(case):
    assert any(answered(case, case.sizes()))


@pytest.mark.parametrize(
    "text",
    lines("""
    x[:], x[::-1], x[::3], x[1::2], x[::-2, None], x[:m], x[: m + 2], x[m:], x[:0], x[3:1]
    x[: m // 2], x[m // 2 :], x[: m // 3 * 3]
    x.reshape(-1), x.reshape(n, m), x.reshape(m * n, 1), x.T.reshape(n * m), x.flatten('F')
    np.expand_dims(x, 1).squeeze(1), np.atleast_3d(x), np.atleast_2d(v), np.rot90(x)
    np.broadcast_to(v, (m, 2, n)), np.broadcast_arrays(u[:, None], v)[0]
    tuple(np.array_split(x, 3, 1))
    tuple(np.split(np.hstack([x, x]), 2, 1)) + tuple(np.split(np.hstack([u, v]), [m]))
    tuple(np.meshgrid(u, v))
    np.kron(x, v), np.outer(u, v), np.tensordot(x, q, 1), np.vecdot(x, v), np.vdot(x, x)
    np.tile(v, m), np.tile(f, (n, 2)), np.repeat(v, m), np.append(x, v)
    np.pad(v, (m, 1)), np.pad(x, {1: (0, m)}), np.pad(v, n, constant_values=(1, 2))
    np.arange(n, like=x), np.arange(m, m + n, 3, like=x), np.arange(n - 1, -1, -1, like=x)
    np.arange(stop=n, dtype='float32', like=x)
    np.full((m, 2), n, like=x), np.ones((n, m), like=x), np.ones_like(x, shape=m + 1)
    x * n, n - x, x ** 2 / (n + 1), (n + 1) ** -0.5 * x, 1.0 / (m + 1) * x, x + n / 2, x < n
    np.sqrt(n), np.sqrt(n) * x, np.log(n + 1), np.maximum(n, m), np.float32(2) * n
    n * np.int64(2) * x, np.int64(2) * n * x, np.ones_like(x, shape=np.int64(2) * n)
    np.where(x > 0, x, n), np.clip(x, -m, n), np.float32([1, 2]) * n, i % (n + 1), x + n**2
    n, x.size, np.size(x, 1), x.nbytes, -n, n % 3, divmod(n, 2)[0], abs(-n), (n - m) // 2
    (i * 100).astype('int8') < n * 40
    np.nansum(x, 1), np.nanmean(x, 0), x.prod(0), np.count_nonzero(x), np.linalg.norm(x, axis=1)
    x.var(1, ddof=2), x.std(0, ddof=0.5), np.cumprod(x, 1), x.max(1, initial=0)
    np.diagonal(q), np.einsum('ii->i', q)
    np.take(f, i), np.take(f, i, mode='clip'), f[i, None], x[np.arange(m, like=x)]
    y = x.copy(); y[::2] = 1; y[:, ::-1] *= v; y[y > 1] = n; y.T[1::2] = u; y
    y = x.copy(); y.reshape(-1)[::2] = 0; y
    """),
)
def test_these_need_no_requirement(text):
    assert trace_expression(case_of(text).expression()).requirements == ()
    assert all(answered(case_of(text), grid()))


@pytest.mark.parametrize(
    "text",
    lines("""
    x[3]
    x[-2]
    x[m - 1]
    x[m // 2]
    v[m]
    v[-m]
    v[n - m]
    f[n]
    x[[0, 2]]
    x[[-3, 1]]
    x[[0, 1], [1, 2]]
    x[[[0], [1]], i]
    x[i, i]
    v[i * 3]
    np.take(v, i * 3, mode='wrap'), np.take(v, i * 3, mode='clip')
    np.take_along_axis(x, i[:, None], 1)
    x[1:][1:][::2]
    x[1:].sum(0) / (m - 1)
    x[:, 1:].reshape(-1)
    x.reshape(-1, 4)
    v.reshape(2, n // 2)
    v.reshape(m, -1)
    y = v.copy(); y.reshape(-1, 2)[:, 0] = 0; y
    y = v.copy(); y[-1] = 0; y[:2] = f[:2]; y
    tuple(np.split(v, 2))
    tuple(np.split(v, [1, 3]))
    np.diff(x, 2)
    np.roll(x, (1, -2), (0, 1))
    np.roll(v, -m)
    np.pad(v, (2, 1), 'edge')
    np.pad(v, (m, 0), 'edge')
    np.pad(v, (2, 1), 'wrap')
    np.pad(v, (2, 3), 'symmetric')
    np.pad(f, (m, 1), 'reflect')
    np.pad(v, (0, 4 - n))
    windows(x, (2, 3))
    windows(v, m)
    np.diagonal(q, 2)
    np.diag(v), np.diag(v, -2)
    x[:2]
    x[-1:]
    x[2:, 1:].T * 2
    x[2:, 1:].reshape(-1)
    np.pad(x[2:], ((1, 0), (0, 0)))
    np.vstack([q[1:], v[None]])
    np.zeros_like(v, shape=v[1:].shape[0] + 1)
    x[2:][::-2][1:]
    x[2:][: m + 1]
    x[2:][-m:]
    np.arange(2, n, like=x)
    np.arange(m, n, 2, like=x)
    np.ones(n - 2, like=x)
    np.tile(f, m - 1)
    np.eye(m, n, 1, like=x), np.identity(n, like=x), np.tri(m, n, n - m, like=x), np.tril(x, -1)
    n // m, n % m, -(-n // m)
    (n - 3) // m
    i.astype('int8') + n * 40
    np.int32(2) * n
    v[n - m :], v[: n - m : -1]
    i.astype('uint8') + (n - 2)
    np.ptp(x, 0), np.nanmax(x)
    x.argmax(0)
    """),
)
def test_these_hold_at_some_sizes(text):
    found = answered(case_of(text), grid())
    assert any(found)
    assert trace_expression(case_of(text).expression()).requirements


@pytest.mark.parametrize("step", ["", "2", "-1", "-3"])
def test_every_slice(step):
    bounds = ["", "0", "2", "-3", "m", "-m", "n - 1", "n // 2", "n + 1"]
    every = [{"m": m, "n": n} for m in (0, 2) for n in (0, 1, 2, 5)]
    for start, stop in itertools.product(bounds, repeat=2):
        assert any(answered(case_of(f"v[{start}:{stop}:{step}]"), every)), (start, stop)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("len(x)", "needs the value of m"),
        ("[*x]", "needs the value of m"),
        ("np.unstack(x)", "needs the value of m"),
        ("range(n)", "needs the value of n"),
        ("n > 4", "`n > 4` needs the value of n"),
        ("n == 1", "`n == 1` needs"),
        ("0 != n", "`n != 0` needs"),
        ("x.shape == x.T.shape", "`m == n` needs"),
        ("n in {1, 2}", "a set or a dict's key"),
        ("min(n, 4)", "needs the value of n"),
        ("1 if n else 0", "`if`"),
        ("1 if n * 0.5 > 1 else 0", "a named dimension"),
        ("math.sqrt(n)", r"n \*\* 0.5"),
        ("int(n)", "int"),
        ("np.arange(n)", "like=x"),
        ("np.tri(n)", "like=x"),
        ("np.zeros((n, 4))", "zeros_like"),
        ("np.zeros((n, 4), like=x)", "zeros_like"),
        ("np.ones(9)[:n]", "np.asarray"),
        ("np.prod(x.shape)", "math.prod"),
        ("x.squeeze()", "whether m is 1"),
        ("x.squeeze(1)", "whether n is 1"),
        ("x + u", "never broadcasts"),
        ("v + f", "never broadcasts"),
        ("v[1:] + v", "never broadcasts"),
        ("x @ x", "same expression"),
        ("np.vstack([x, x.T])", "same expression"),
        ("np.stack([u, v])", "same expression"),
        ("np.broadcast_to(v, (3, 4))", "same expression"),
        ("v.reshape(m)", "not equal at every size"),
        ("v[n]", "out of bounds"),
        ("v[::m]", "needs the value of m"),
        ("v[np.array([True, False])]", "does not fit"),
        ("np.diagonal(x)", "smaller of m and n"),
        ("np.repeat(v, [1, 2])", "needs the value of n"),
        ("np.split(x, n)", "needs the value of n"),
        ("y = x.copy(); y.T.reshape(-1)[:] = 0; y + 1", "a view or a copy"),
        ("y = x.copy(); y.T.ravel()[:] = 0; y + 1", "a view or a copy"),
        ("y = x.copy(); np.asarray(y.T, order='C', like=x)[:] = 0; y + 1", "a view or a copy"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(Error, match=rf"^user\.py:1: .*{message}"):
        case_of(text).expression()


def test_a_slice_of_nothing_is_empty():
    assert all(answered(case_of("(x[1:] - x[:-1]).T"), grid()))


def test_what_holds_at_every_size_is_answered():
    x, y = tensor("x", ("a + b", "a", 3)), tensor("y", ("b + a", "a", 3))
    n = x.shape[0]
    assert x.shape == y.shape
    assert (n >= 0, n + 1 > n, n == -1, n != n + 1, n - n) == (True, True, False, True, 0)
    assert n != "n"
    assert repr(x.shape) == "(a + b, a, 3)"
    assert tensor("z", (n, 2)).shape == (n, 2)
    assert tensor("z", n).shape == tensor("z", " (a + b) * 2 // 2").shape


@pytest.mark.parametrize("text", ["", "a b", "a / 2", "a ** 2", "f(a)", "1.5", "a // 0", "a\0"])
def test_text_that_is_no_dimension(text):
    with pytest.raises(Error, match="is not a dimension"):
        tensor("x", (text,))


@pytest.mark.parametrize("text", ["a * b", "a + b", "a * a", "a // 2"])
def test_every_name_must_be_solvable(text):
    with pytest.raises(Error, match=r"a call cannot tell a .*'x'"):
        trace_expression(tensor("x", (text,)) + 1)


def test_an_array_whose_extent_is_used_is_an_input():
    x, y = tensor("x", "n"), tensor("y", 9)
    inputs = trace_expression(y[: x.shape[0]]).graph.inputs
    assert [t.op.name for t in inputs] == ["x", "y"]


def test_requirements_belong_to_the_expressions_that_made_them():
    x = tensor("x", "n")
    third, y = x[2:], x.copy()
    assert trace_expression(x + y).requirements == ()
    y[5] = 0
    assert [r.kind for r in trace_expression(y).requirements] == ["index"]
    dead = run(trace_expression(np.zeros_like(x[3])), {"x": np.zeros(3, "float32")})
    assert re.match(r"test_dimensions.py:\d+: index 3 is out of bounds .* size n", dead.reason)
    (sliced,) = trace_expression(third.T).requirements
    assert sliced.excused_if_empty
    assert sliced.reason.endswith("the slice [2:] of n elements is compiled for n >= 2")
