"""Assignment, in-place operators and the aliasing of views."""

import random

import numpy as np
import pytest

from eggtile.errors import Unsupported
from eggtile.frontends import trace_function
from eggtile.ir.tensor import Update
from tests.frontends.numpy.oracle import (
    check,
    check_refusal,
    check_text,
    function_of,
    lines,
    sample,
)
from tests.programs import run

CASES = """
    x[1] = 5; x[:, ::-2] = y[:, :3]; x[2, 3] = s; x[..., 0] = [1, 2, 3, 4]; None
    x[1:] = x[:-1]; x + 0
    x[:] = x[::-1]; q += q.T; None
    x[1:3] += v; x *= 2; x[0, 0] -= 1; n //= 2; n <<= 1; m ^= True; y **= 2; x
    n[0] = 2.7; n[1] = v; x[0] = y[None, None, 0]; x[1, :2] = [s, w]; x[4:] = 1; None
    a = x[1:, 2:]; c = x.T[::-1]; a += 1; c[0] = 7; a, c
    a = x + 1; c = a.reshape(-1); c[3:15:2] = 0; a
    a = x.reshape(2, 2, 6).transpose(2, 0, 1)[::2]; a[1:] = 9; x
    a = x.T.reshape(-1); a[0] = 9; x, a
    a = x[:, ::2].reshape(-1); a[1] = 9; x, a
    a = x[:, ::2].ravel(); a[1] = 9; c = x.ravel(); c[0] = 8; d = x.flatten(); d[5] = 7; a, d
    a = f.T.reshape(-1); a[1] = 9; c = f.reshape(-1); c[0] = 8; f[2] += 1; a, c
    a = (f + 1).reshape(-1); a += 1; a
    a = f + 1; c = a.reshape(2, 2, 6); c[0] = 0; a
    a = x[0, 0]; c = x[0, 0, ...]; x[0, 0] = 5; a, c
    a = x.sum(); c = a; a += 1; a, c
    a = z; z += 1; c = s; s += 1; w += 1; a, c, w
    a = x.copy(); c = x.astype('float32'); d = x.astype('float32', copy=False); x += 1; a, c, d
    a = np.broadcast_to(v, (2, 6)); c = windows(v, 2); d = q.diagonal(); v += 1; q[1] = 0; a, c, d
    x[k] += v; y[:, k] *= 2; t[k, 1:, k] -= 1; x[k][0] = 1; y[k, ::2][k] = 5; x[i] += v; None
    a = x[k]; c = f[:, k]; d = x[np.array(1)]; x[1] = 0; f += 1; a[2:] += v[2:]; a, c, d
    a = t[k].reshape(-1); a[5] = 0; c = t[:, k].reshape(-1); c[0] = 9; x[k, k] += 1; a, c
    a = x[1:]; a.shape = 2, 9; a[1] = 0; c = x[m[:, 0], :]; x[m[:, 0]] = c[:, [5, 4, 0, 0, 1, 2]]; a
    a = x[i]; c = x[[0, 1]]; a += 1; c += 1; x[0] = 0; a, c
    a, c = np.split(x, 2); a += c; np.flip(c)[0] = 1; np.einsum('ij->ji', y)[0] = 2; None
    x[m] = 0; y[y < 0] = w; n[n[:, 0] > 0] = n[0]; f[:, v > 0] = s; h[m[:, 0], 1] = 3; None
    x[np.eye(4, 6, dtype=bool)] = 1; z[z > 0] = 4; None
    a = np.zeros_like(x); a[1:-1] = x[2:] - x[:-2]; c = np.empty((2, 6), like=x); c[:] = v; a, c
    x.fill(2); np.copyto(y, v, where=m); np.copyto(n, 3); np.nan_to_num(odd, copy=False); None
    a = +x; c = np.roll(x, 0); d = np.pad(x, 0); g = np.concatenate([x]); x[0] = 1; a, c, d, g
"""


@pytest.mark.parametrize("text", lines(CASES))
def test_matches_numpy(text):
    check_text(text)


REFUSED = """
    x[0] = y; x
    x[4] = 0; x
    n[0] = 300; n
    n += 0.5; n
    v += x; v
    s[...] = 1; s
    np.broadcast_to(v, (2, 6))[0] = 1; v
    windows(v, 2)[0] = 1; v
    q.diagonal()[0] = 1; q
    x[m.T] = 0; x
    np.copyto(n, x)
"""


@pytest.mark.parametrize("text", lines(REFUSED))
def test_refuses_what_numpy_refuses(text):
    check_refusal(text)


@pytest.mark.parametrize(
    "text",
    [
        "a = f + 1; c = a.reshape(-1); c[0] = 0; a",
        "a = f + 1; c = a.ravel(); a[0] = 0; c",
    ],
)
def test_a_write_that_may_or_may_not_show_is_an_error(text):
    with pytest.raises(Unsupported, match=r"user.py:1: NumPy's .* could give a view or a copy"):
        run(*function_of(text))


def test_an_in_place_operator_on_a_slice_is_one_update():
    graph = trace_function(*function_of("x[1:] += 1; None")).traced.graph
    assert sum(isinstance(t.op, Update) for t in graph.tensors) == 1


@pytest.mark.sampled(25)
@pytest.mark.parametrize("seed", range(60))
def test_random_views_and_writes(seed):
    def program(x):
        rng, views = random.Random(seed), [x]
        for step in range(12):
            a = rng.choice(views)
            match rng.randrange(5):
                case 0:
                    views.append(a.transpose(rng.sample(range(a.ndim), a.ndim)))
                case 1:
                    ends = [
                        (rng.randrange(2) or None, None, rng.choice([1, 1, 2, -1])) for _ in a.shape
                    ]
                    views.append(a[tuple(slice(*end) for end in ends)])
                case 2:
                    first = rng.choice([n for n in (1, 2, 3, 4) if a.size % n == 0])
                    views.append(a.reshape(first, a.size // first))
                case 3:
                    views.append(a.ravel())
                case _:
                    a += np.arange(a.size).reshape(a.shape) + step
        return views

    check(program, sample((4, 3, 4), "int64"))


def add_then_read(a, b):
    a += 1
    return b * 2


def test_an_array_passed_twice_is_one_array():
    x = np.arange(4.0)
    assert run(add_then_read, [x, x[:]]).tolist() == [2, 4, 6, 8]
    assert x.tolist() == [1, 2, 3, 4]


def test_interleaved_arguments_do_not_overlap():
    x = np.arange(4.0)
    assert run(add_then_read, [x[::2], x[1::2]]).tolist() == [2, 6]
    assert x.tolist() == [1, 1, 3, 3]


def test_overlapping_arguments_are_refused_only_if_one_is_written():
    x = np.arange(4.0)
    with pytest.raises(Unsupported, match="`a` and `b` overlap"):
        run(add_then_read, [x[1:], x[:-1]])
    assert run(np.add, [x[1:], x[:-1]]).tolist() == [1, 3, 5]


def test_a_read_only_argument_cannot_be_written():
    x = np.arange(4.0)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="writes to `a`, which is read-only"):
        run(add_then_read, [x, np.ones(4)])


def test_a_reshape_that_copies_has_what_was_written():
    def fill(x):
        x[0] = 5
        return x.reshape(-1)

    assert run(fill, [np.zeros((2, 6))[:, :2]]).tolist() == [5, 5, 0, 0]
