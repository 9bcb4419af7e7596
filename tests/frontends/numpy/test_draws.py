"""Random numbers under `jit`."""

import random

import numpy as np
import pytest
import scipy.linalg
import scipy.stats

from eggtile.errors import Unsupported
from tests.frontends.numpy.oracle import check, sample
from tests.programs import run

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.rand(3),
        lambda: np.random.sample(3),
        lambda: np.random.default_rng().normal(size=3),
        lambda: np.random.Generator(np.random.PCG64()).random(),
        lambda: RNG.random(3),
        lambda: random.random(),
        lambda: random.gauss(0, 1),
        lambda: scipy.stats.norm.rvs(size=3),
    ],
)
def test_a_draw_that_would_be_frozen_is_refused(draw):
    with pytest.raises(Unsupported, match=r"test_draws.py:\d+: random numbers"):
        run(lambda x: x + draw(), [sample(3)])


def test_a_draw_from_a_seed_inside_is_the_same_at_every_call():
    def fn(x, seed):
        np.random.seed(seed)
        noise = np.random.default_rng(seed).normal(size=3)
        noise += x
        other = np.random.Generator(np.random.PCG64(1)).random()
        return noise + np.random.rand(3) + random.Random(2).random() + other

    check(fn, sample(3), 5)
