"""What the analysis says of a tensor's elements is true of them."""

import random

import numpy as np
import pytest

from eggtile.frontends import trace_function
from eggtile.ir.affine import Affine
from eggtile.ir.conditions import holds
from eggtile.ir.interpret import evaluate
from eggtile.ir.plateaus import plateaus
from eggtile.ir.supports import Supports
from tests.masks import random_mask, random_masked


@pytest.mark.parametrize("seed", range(0, 120, 30))
def test_each_case_holds(seed):
    checked = 0
    for fn, args in map(random_masked, range(seed, seed + 30)):
        graph, supports = trace_function(fn, args).traced.graph, Supports()
        inputs = {t.op.name: x for t, x in zip(graph.inputs, args, strict=True)}
        for t, array in zip(graph.tensors, evaluate(graph.tensors, inputs), strict=True):
            at = {f"i{a}": i for a, i in enumerate(np.indices(t.shape, sparse=True))}
            for value, condition in supports(t).items():
                want = value.evaluate(at) if isinstance(value, Affine) else value.value
                excused = getattr(value, "loose", False) & (array != array)
                assert np.all((array == want) | excused | ~np.asarray(holds(condition, at)))
                checked += 1
    assert checked > 100


def covered(shape, patches):
    i, j = np.indices(shape)
    inside = np.zeros(shape, bool)
    for patch in patches:
        sides = zip((i, j, j - i), patch, strict=True)
        inside |= np.all([(low <= x) & (x <= high) for x, (low, high) in sides], axis=0)
    return inside


@pytest.mark.parametrize("seed", range(20))
def test_patches_cover_all_that_is_off_a_plateau_and_little_else(seed):
    keep = random_mask(random.Random(seed).choice, 300, 400)(*np.ogrid[:300, :400])
    array = np.where(keep, np.random.default_rng(seed).random((2, 300, 400)), -np.inf)
    if keep.mean() < 0.8:
        ((bits, patches),) = plateaus(array)
        inside = covered(keep.shape, patches)
        assert np.int64(bits).view(float) == -np.inf and (inside >= keep).all()
        assert inside.mean() < keep.mean() + 0.05 or len(patches) == 32


def test_documents_of_any_lengths_are_found_exactly():
    document = np.repeat(np.arange(6), [100, 37, 260, 55, 48, 300])
    keep = (document[:, None] == document) & np.tri(800, dtype=bool)
    patches = dict(plateaus(keep))[0]
    np.testing.assert_array_equal(covered(keep.shape, patches), keep)


def test_weights_have_none():
    data = np.random.default_rng(0)
    assert not plateaus(data.standard_normal((64, 64))) and not plateaus(
        data.random((99, 64)) < 0.5
    )
