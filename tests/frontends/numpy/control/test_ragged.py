"""Arrays whose lengths differ between ways and trips."""

import numpy as np
import pytest

import eggtile as et
from eggtile.frontends.numpy.outside.trees import tree_leaves
from eggtile.ir import dims
from tests.programs import run


def clipped(x, k):
    while True:
        keep = abs(x - x.mean()) < 1.9 * x.std()
        if keep.all():
            return x
        x = x[keep]


def sieve(x, k):
    left, primes = np.arange(2, 90 + k[0]), []
    while len(left):
        primes.append(left[0])
        left = left[left % left[0] != 0]
    return np.array(primes)


def breadth_first(x, k):
    depth, front = np.full(len(k), -1), np.array([0])
    for step in range(99):
        depth[front] = step
        near = np.unique(np.concatenate([front + k[front], 2 * front]) % len(k))
        front = near[depth[near] < 0]
        if not front.size:
            break
    return depth


def appended(x, k):
    rows = np.empty((0, 2))
    for i in range(len(x)):
        if x[i] > 1:
            rows = np.vstack([rows, [x[i], k[i]]])
    return rows


def longest_or_none(x, k):
    best = None
    for i in range(9):
        found = np.unique(k[x > x[i] + 2])
        if len(found) and (best is None or len(found) > len(best)):
            best = found
    return best


def by_group(x, k):
    return np.array([x[k == group].sum() for group in np.unique(k)])


def read_after_the_loop(x, k):
    for i in range(9):
        above = x[x > x[i]]
    return above


def by_row(x, k):
    table = np.outer(x, k)
    return np.apply_along_axis(np.cumsum, 0, table[x > -1]), np.polyval(np.tile(x, 2), x / 9)


FUNCTIONS = [
    *(clipped, sieve, breadth_first, appended, longest_or_none, by_group, read_after_the_loop),
    by_row,
]


def arguments(seed):
    rng = np.random.default_rng(seed)
    return rng.standard_normal(40) * [1, 0.2, 3][seed], rng.integers(0, 8, 40)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fn", FUNCTIONS, ids=lambda fn: fn.__name__)
def test_like_numpy(fn):
    for seed in range(3):
        got, want = run(fn, arguments(seed)), fn(*arguments(seed))
        assert (got is None) == (want is None)
        for a, b in zip(tree_leaves(got), tree_leaves(want), strict=True):
            assert a is b or np.testing.assert_allclose(a, b, strict=True) is None


def test_an_array_that_outgrows_its_room_gets_more():
    def doubled(x, n):
        while len(x) < n[0]:
            x = np.concatenate([x, x[x > 0]])
        return x

    jitted, x = et.jit(doubled), np.array([1, -1, 2])
    for n, traces in (20, 1), (0, 1), (500, 1), (5000, 2):
        np.testing.assert_array_equal(jitted(x, np.array([n])), doubled(x, [n]))
        assert jitted._traces._added == traces


def test_a_long_chain_of_sizes_is_bounded_at_once():
    size = 100
    for n in range(60):
        size = dims.named(dims.Local(f"count#{n}", size))
    assert dims.most(size, {}) == 100
