"""Reductions, products, views and joins. Each line of a table is compared with NumPy."""

import numpy as np
import pytest

from eggtile.frontends import tensor, trace_expression
from eggtile.ir.dtypes import BY_NAME, INT32
from eggtile.ir.tensor import Gather, Iota, Matmul
from tests.frontends.numpy.oracle import check, check_refusal, check_text, lines, sample

REDUCTIONS = """
    x.sum(), x.sum(0), t.sum((0, -1), keepdims=True), x.sum(()), z.sum(), z.sum(0), s.max()
    n.sum(), u.sum(1), m.sum(), m.sum(dtype=bool), n.sum(dtype='int8'), x.sum(dtype='float64')
    x.sum(1, initial=5), x.sum(0, where=m), x.max(1, where=m, initial=-9), x.min(initial=w)
    x.sum(0, out=v), v
    n.sum(0, out=v), n.prod(0), x.prod(1), m.prod(1)
    e.sum(0), e.sum(1), e.prod(), e.max(1), e.max(0, initial=2), e.mean(0), e.all(), e.any(0)
    odd.max(1), odd.min(0), odd.argmax(1), odd.argmin(1), odd.argmax(), odd.sum(1), odd.any(1)
    n.argmax(0), m.argmin(1), t.argmax(keepdims=True), t.argmin(-2, keepdims=True), z.argmax()
    m.any(), m.all(0), n.all(1, where=m), np.any(x > 1, axis=1, keepdims=True)
    x.mean(), n.mean(0), h.mean(1), m.mean(), x.mean(1, where=m), n.mean(dtype='float32')
    x.var(), x.std(0), t.var((0, 2), ddof=1, keepdims=True), n.std(1), h.var(1), v.var(ddof=6)
    x.var(1, where=m), np.std(x, correction=1), np.var(x, 0, mean=x.mean(0)), x.var(ddof=w)
    np.nansum(odd, 1), np.nanmax(odd, 1), np.nanmin(odd, 0), np.nanmean(odd, 1), np.nanprod(odd, 0)
    np.nanmax(n), np.nansum(n), np.ptp(x, 1), np.count_nonzero(n), np.count_nonzero(odd, axis=0)
    x.cumsum(), x.cumsum(0), n.cumsum(-1), m.cumsum(1), x.cumprod(1), z.cumsum(), e.cumsum(0)
    np.add.reduce(x), np.maximum.reduce(t, (0, 1)), np.logical_or.reduce(n), np.add.reduce(x, None)
    np.add.accumulate(x), np.minimum.accumulate(odd, 1), np.logical_and.accumulate(m, 1)
    np.average(x), np.average(x, 1, v * v), np.average(n, weights=u), np.trace(q), t.trace(1, 1, 2)
    np.linalg.norm(x), np.linalg.norm(t), np.linalg.norm(n, axis=1, keepdims=True)
    [np.linalg.norm(v, p) for p in (0, 1, 2, 3, np.inf, -np.inf)]
    [np.linalg.norm(x, p, keepdims=True) for p in ('fro', 1, -1, np.inf, -np.inf)]
"""

PRODUCTS = """
    x @ y.T, x @ v, v @ x.T, v @ v, t @ x, n @ u.T, m @ m.T, h @ h.T, b @ b.T, e.T @ e, e @ e.T
    np.ones((3, 4)) @ x, x[None, None] @ np.ones((2, 6, 1), 'float32'), np.matmul(q, q, out=q)
    q @= q.T; q
    np.dot(x, v), x.dot(y.T), np.dot(v, v), np.dot(t, t.mT), np.dot(x, 2), np.dot(s, x), b.dot(b.T)
    np.inner(x, y), np.vdot(x, y), np.outer(x, v), np.kron(x, v), np.kron(t, q), np.vecdot(x, v)
    np.tensordot(x, y), np.tensordot(t, x, 1), np.tensordot(t, t, ([0, 2], [0, 2]))
    np.tensordot(v, i, 0), np.tensordot(x, y, (0, 0)), np.tensordot(e, e, (0, 0))
    np.einsum('ij,kj', x, y), np.einsum('ij,ij->i', x, y), np.einsum('ij,j->ji', x, v)
    np.einsum('ii', q), np.einsum('ii->i', q), np.einsum('ji', x), np.einsum('ij->', n)
    np.einsum('...j,j', x, v), np.einsum('a...,b...->...ab', t, t), np.einsum('...->...', z)
    np.einsum('ij,kj,kl,l->i', x, y, x, v), np.einsum('ii,ij,jk->k', q, q, q, optimize=True)
    np.einsum('abc,adc->abd', t, t), np.einsum('abc,dec->ebda', t, t), np.einsum('Ba', x)
    np.einsum('ij,ij->j', x, y[:1]), np.einsum(',ij', s, x), np.einsum('ij,ik', e, e)
    np.einsum(x, [0, 1], y, [2, 1], [2, 0]), np.einsum(t, [..., 0], x, [0, 1])
    np.einsum('ij,kj', m, m), np.einsum('ij,kj', n, u), np.einsum('ij,j', x, v, dtype='float64')
    np.einsum('ij,ij->j', x, y, out=v), np.einsum('i,j->ij', odd[1], odd[3])
"""

VIEWS = """
    x.T, t.transpose(1, 2, 0), t.transpose((2, 0, 1)), np.transpose(t), t.mT, z.T, s.T
    t.swapaxes(0, -1), np.moveaxis(t, 0, -1), np.moveaxis(t, [0, 1], [2, 0]), np.rollaxis(t, 2)
    x.reshape(-1), x.reshape(2, 3, 4), x.T.reshape(3, 8), np.reshape(t, (4, -1), order='F')
    x.ravel(), f.ravel(), f.ravel('F'), x.flatten(), x[:, ::2].ravel(), e.reshape(3, 0, 2)
    z.reshape(1, 1), s.reshape(()), s[None], s[...], z[...], z[()], v[:1].reshape(())
    x[None].squeeze(), np.squeeze(x[:1, :1], 1), np.expand_dims(x, (0, -1))
    np.atleast_1d(z), np.atleast_2d(v, x), np.atleast_3d(x)
    np.broadcast_to(v, (2, 6)), np.broadcast_to(z, 3), np.broadcast_arrays(x[:, :1], v)
    np.flip(t), np.flip(t, 1), np.flipud(x), np.fliplr(x), np.rot90(x), np.rot90(t, -1, (2, 0))
    x.diagonal(), x.diagonal(2), x.diagonal(-1), x.diagonal(9), np.diagonal(t, 1, 2, 0)
    windows(v, 3), windows(x, (2, 3)), windows(x, 2, 0), windows(t, (2, 2), (2, 2))
    np.split(x, 2), np.split(x, [1, 4, 9], 1), np.array_split(v, 4), np.hsplit(x, 3)
    np.vsplit(x, [1]), np.dsplit(t, 2), np.unstack(t, axis=1), list(x), len(x)
    np.shape(x), np.ndim(x), np.size(x, 1), x.nbytes, x.size, np.result_type(h, w).name
"""

INDEXING = """
    x[1], x[-1, 2], x[1:3, ::-2], x[5:], x[-9:9:3], x[..., 0], x[None, :, None], x[1, 2, ...]
    x[::-1][1:, ::2].T[::-1], x[3:1], e[:, 1], x[np.int8(1)], x[:, 4:0:-3]
    x[i], x[:, i], x[[0, 3, -1]], x[[]], x[np.array([[0, 1], [3, 3]])], x[[0, 1, 2]], x[[2, 2]]
    x[i, i], x[i[:, None], i], x[i, [0, 1, 5]], x[[0, 1], [2, 3]], x[1, i], x[i, 1:3], x[u[0] % 4]
    t[i % 2, :, i], t[0, :, i], t[:, i, i], t[:, i, None, i], t[..., i], t[:, i, ..., i], t[:, 1, i]
    x[k], x[k, k], v[k], x[:, k], x[np.array(2)], v[np.array(2)], x[[k, 0]], x[i[:0]], e[:, i]
    x[np.array([True, False, True, True])], t[:, np.eye(3, 4, dtype=bool)]
    x.take(i), np.take(x, i, 1), np.take(t, [[0], [1]], -1), x.take(3), x.take(k, 0), x.take([])
    x.take(i * 5, 0, mode='wrap'), x.take(i * 5, 1, mode='clip'), v.take([7, -9], mode='wrap')
    np.take_along_axis(x, x.argmax(1, keepdims=True), 1), np.take_along_axis(x, i, None)
    np.asarray(np.arange(5.0), like=i)[i]
"""

JOINS = """
    np.concatenate([x, y]), np.concatenate((x, n, f), -1), np.concatenate([x, v], None)
    np.concatenate([e, x[:, :3], np.ones((1, 3))]), np.concatenate(t), np.concatenate([[s], v])
    np.concatenate([n, u], dtype='float32'), np.concatenate([v[:2], v[2:] * 2], out=v)
    np.stack([x, y], 1), np.stack([z, s, 1.0]), np.stack([v, v], -1), np.stack([f, f])
    np.hstack([v, z]), np.hstack([x, y]), np.vstack([x, v]), np.dstack([x, y])
    np.column_stack([v, x.T]), np.append(v, 1), np.append(x, y, 0)
    np.pad(x, 1), np.pad(x, ((0, 2), (1, 0)), constant_values=-1.5), np.pad(e, 1), np.pad(f, 1)
    np.pad(n, (1, 2), constant_values=((1, 2), (3, 4))), np.pad(v, 2, constant_values=w)
    [np.pad(x, (1, 3), mode) for mode in ('edge', 'reflect', 'symmetric', 'wrap')]
    [np.pad(x[:1], (9, 14), mode) for mode in ('edge', 'reflect', 'symmetric', 'wrap')]
    np.roll(x, 2), np.roll(x, -1, 1), np.roll(t, (1, 7), (0, 2)), np.roll(e, 1, 0), np.roll(f, 1, 0)
    np.tile(v, 2), np.tile(x, (2, 1, 3)), np.tile(t, (2, 0)), np.tile(z, 2)
    x.repeat(2), np.repeat(x, 3, 0), np.repeat(x, [1, 0, 2, 3], 0), np.repeat(z, 2), f.repeat(2, 1)
    np.diff(x), np.diff(x, 2, 0), np.diff(m), np.diff(v, prepend=0, append=v), np.diff(u, 9)
    np.tril(x), np.triu(x, 1), np.tril(t, -1), np.triu(v), np.tril(odd, 99), np.triu(m, -99)
    np.diag(v), np.diag(v, 2), np.diag(v, -1), np.diag(x, 1)
    np.meshgrid(v, i), np.meshgrid(v, i, indexing='ij', sparse=True)
    np.zeros_like(x), np.ones_like(f, int), np.full_like(n, 2.7), np.full_like(x, w, shape=3)
    np.zeros(3, like=x), np.full((2, 6), v, like=x), np.arange(4, like=x), np.eye(2, like=x)
    x.copy(), f.copy(), x.copy('F'), np.copy(f), np.copy(s), s.copy(), f + 1, f.astype('float64')
"""

REFUSED = """
    x.sum(2)
    x.sum((0, 0))
    x.max(1.5)
    e.max()
    e.argmax(0)
    x.max(where=m)
    x.cumsum(3)
    x.sum(0, out=y)
    x @ y
    x @ s
    np.dot(x, y)
    np.vecdot(x, y[:, :1])
    np.tensordot(x, t)
    np.einsum('ij,jk', x, y)
    np.einsum('ii', x)
    np.einsum('i', x)
    np.einsum('ij->ik', x)
    np.einsum('ij->ii', x)
    np.einsum('...j->j', x)
    np.einsum('ij,jk', x)
    x.reshape(5, 5)
    x.transpose(0, 0)
    x.squeeze(0)
    np.moveaxis(x, 0, 2)
    np.broadcast_to(x, (6,))
    windows(v, 7)
    np.split(v, 4)
    x[4]
    x[0, 0, 0]
    x[..., ...]
    x[::0]
    x[1.5]
    x[v]
    x[[0, 4]]
    x[i, [0, 1]]
    e[i]
    x[np.ones(3, bool)]
    x.take(24)
    len(z)
    np.concatenate([x, v])
    np.concatenate([x, x.T])
    np.stack([x, x.T])
    np.pad(x, -1)
    np.pad(x, 1.5)
    np.pad(e, 1, 'edge')
    np.repeat(x, -1)
"""


@pytest.mark.parametrize("text", lines(REDUCTIONS + PRODUCTS + VIEWS + INDEXING + JOINS))
def test_matches_numpy(text):
    check_text(text)


@pytest.mark.parametrize("text", lines(REFUSED))
def test_refuses_what_numpy_refuses(text):
    check_refusal(text)


@pytest.mark.parametrize("dtype", BY_NAME)
def test_reductions_on_every_dtype(dtype):
    names = ["sum", "prod", "mean", "var", "std", "min", "max", "argmin", "any", "all", "cumsum"]
    check(lambda x: [getattr(x, name)(axis=1) for name in names], sample((3, 4), dtype))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_long_cumsum_of_halves_rounds_as_in_numpy(dtype):
    check(np.cumsum, np.ones(3000, BY_NAME[dtype]), ulps=0)


def test_a_mean_of_halves_does_not_overflow():
    check(np.mean, np.full(1000, 1000, "float16"), ulps=0)


def operations(expr, kind):
    return [t for t in trace_expression(expr).graph.tensors if isinstance(t.op, kind)]


def test_einsum_multiplies_the_small_end_first():
    a, b, v = tensor("a", (50, 60)), tensor("b", (60, 70)), tensor("v", 70)
    assert [t.size for t in operations(np.einsum("ij,jk,k", a, b, v), Matmul)] == [60, 50]


def test_argmax_counts_in_int32():
    assert [t.dtype for t in operations(tensor("x", 9).argmax(), Iota)] == [INT32]


def test_narrow_padding_and_evenly_spaced_indices_need_no_gather():
    x = tensor("x", 9)
    padded = [np.pad(x, 3, mode) for mode in ("edge", "reflect", "symmetric", "wrap")]
    assert not operations([*padded, x[[1, 3, 5]]], Gather)
