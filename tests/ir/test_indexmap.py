import math
import random

import numpy as np
import pytest

from eggtile.ir.indexmap import (
    broadcast_map,
    identity_map,
    reshape_map,
    row_major,
    slice_map,
    transpose_map,
)


def applied(map, x):
    """The map's definition, element by element."""
    grid = np.indices(map.shape)
    rows = zip(map.offsets, map.steps, strict=True)
    return x[tuple(offset + np.tensordot(row, grid, 1) for offset, row in rows)]


def numbered(*shape):
    return np.arange(math.prod(shape)).reshape(shape)


def random_view(rng, x):
    """A map, and the same view by NumPy."""
    if rng.random() < 0.5:
        order = rng.sample(range(x.ndim), x.ndim)
        return transpose_map(x.shape, order), x.transpose(order)
    starts = [rng.choice([0, 0, rng.randrange(n)]) for n in x.shape]
    steps = [rng.choice([1, 1, 2, -1]) for _ in x.shape]
    view = x[tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]
    return slice_map(view.shape, starts, steps), view


@pytest.mark.parametrize("seed", range(30))
def test_composed_and_reshaped_maps_agree_with_numpy(seed):
    rng, x = random.Random(seed), numbered(4, 6, 2)
    map, view = identity_map(x.shape), x
    for _ in range(3):
        step, view = random_view(rng, view)
        map = step.after(map)
        np.testing.assert_array_equal(applied(map, x), view)
        split = [f for n in view.shape for f in ((2, n // 2) if n % 2 == 0 else (1, n))]
        np.testing.assert_array_equal(applied(reshape_map(map, split), x), view.reshape(split))


def test_broadcasting():
    x = numbered(3, 1)
    map = broadcast_map(x.shape, (2, 3, 4))
    np.testing.assert_array_equal(applied(map, x), np.broadcast_to(x, (2, 3, 4)))


def test_only_axes_that_were_split_can_merge():
    assert reshape_map(identity_map((2, 3)), (6,)) is None
    assert reshape_map(reshape_map(identity_map((6,)), (2, 3)), (6,)) == identity_map((6,))


def test_a_step_along_one_element_does_not_count():
    assert slice_map((1, 3), (0, 0), (5, 1)) == slice_map((1, 3), (0, 0), (1, 1))


def test_is_reshape():
    assert transpose_map((1, 3), (1, 0)).is_reshape((1, 3))
    assert not transpose_map((3, 3), (1, 0)).is_reshape((3, 3))
    assert not identity_map((2,)).is_reshape((3,))


def test_the_leader_sweeps_furthest():
    assert reshape_map(identity_map((6,)), (2, 3)).leader(0) == 0
    assert broadcast_map((1,), (4,)).leader(0) is None


def test_row_major():
    assert row_major((2, 3, 4)) == (12, 4, 1)
