"""Random numbers under `jit` are the plain function's very stream."""

import random

import numpy as np
import pytest

import eggtile as et
from eggtile.errors import Unsupported
from fuzz.state.twins import compare
from tests.frontends.numpy.oracle import check, lines, sample
from tests.programs import run

SETUP = """
import scipy.stats
np.random.seed(1), random.seed(2)
G, OLD, PLAIN = np.random.default_rng(3), np.random.RandomState(4), random.Random(5)
given = np.random.default_rng(6)
@jit
def f(x, rng):
"""
NEXT = "[g.random() for g in (G, OLD, PLAIN, given, np.random, random)]"
BODIES = r"""
    return x + np.random.rand(3) * np.random.normal() + np.random.randint(9, size=3)
    return x * rng.standard_normal(3) + G.uniform(x, 9) + OLD.randn() + rng.integers(5)
    return x + random.random() + PLAIN.gauss(0, 1) + random.randint(1, 6)
    rng.random(5); G.normal(); return x
    return rng.choice(x, 5, p=abs(x) / abs(x).sum()), rng.permutation(x), x[G.permutation(3)]
    y = x * 2; rng.shuffle(y); np.random.shuffle(y[1:]); rng.random(out=y[:1]); return y
    order = np.arange(len(x)); np.random.shuffle(order); return x[order]
    return scipy.stats.norm.rvs(x, size=3), scipy.stats.gamma(2).rvs(3, random_state=rng)
    return rng.normal(size=rng.integers(1, 9)).sum() + x
    np.random.seed(7); return np.random.normal(x), np.random.rand()
    own = np.random.default_rng(8); return own.normal(size=3) + own.poisson(abs(x))
    return np.random.default_rng(rng.integers(99)).random(3) * x
    for _ in range(40): x = x / 2 + rng.normal(size=3)\n    return x
    own = np.random.default_rng(9)\n    for _ in range(40): x = x / 2 + own.normal()\n    return x
    while x.sum() < 9: x = x + G.random(3)\n    return x
    return x + rng.normal() if rng.random() < 0.5 else x * G.random()
"""


def with_its_own_globals(body, steps, **options):
    """The twins share `np.random` and `random`, so each keeps their states between its steps."""
    save = "states = np.random.get_state(), random.getstate()"
    restore = "np.random.set_state(states[0]), random.setstate(states[1])"
    source = SETUP + "    " + body.replace("\\n", "\n") + "\n" + save
    return compare(source, [f"{restore}; result = {step}; {save}" for step in steps], **options)


@pytest.mark.parametrize("body", lines(BODIES))
def test_call_after_call(body):
    steps = ["f(X, given)", "f(X * 2, given)", NEXT, "f(X, given)", "f(-X, G)", NEXT]
    assert with_its_own_globals(body, steps)["traces"] <= 2


def test_as_generated_code():
    steps = ["f(X, given)", "f(X * 2, given)", NEXT]
    with_its_own_globals(lines(BODIES)[-2], steps, native=True)


def test_a_call_that_is_made_again_draws_once():
    body = (
        r"y = rng.normal(size=3) + np.random.rand()\n    try: np.linalg.cholesky(np.diag(x))"
        r"\n    except np.linalg.LinAlgError: y += G.random()\n    return y"
    )
    with pytest.warns(RuntimeWarning, match="plain Python"):
        with_its_own_globals(body, ["f(abs(X), given)", "f(X, given)", NEXT])


def test_a_detour_draws_once():
    body = (
        r"y = rng.normal(size=3) + np.random.rand()\n    try: y[int(x[0])] = 0"
        r"\n    except IndexError: y += G.random()\n    return y"
    )
    with pytest.warns(RuntimeWarning, match="plain Python"):
        with_its_own_globals(body, ["f(X, given)", "f(X * 9, given)", NEXT], native=True)


def test_a_program_that_draws_has_no_guard_to_fail():
    def chain(a, b, v, rng):
        return a @ b @ (v + rng.random(64))

    a, v = np.full((64, 64), 1e-200), np.full(64, 1e200)
    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    np.testing.assert_allclose(et.jit(chain)(a, 1 / a, v, ours), chain(a, 1 / a, v, theirs))
    assert ours.random() == theirs.random()


def test_a_generator_with_no_seed_differs_at_each_call():
    fn = et.jit(lambda x: x + np.random.default_rng().normal(size=3))
    assert (fn(np.zeros(3)) != fn(np.zeros(3))).all()


def test_a_draw_from_a_seed_inside_is_a_constant():
    def fn(x, seed):
        np.random.seed(seed)
        noise = np.random.default_rng(seed).normal(size=3)
        noise += x
        other = np.random.Generator(np.random.PCG64(1)).random()
        return noise + np.random.rand(3) + random.Random(2).random() + other

    check(fn, sample(3), 5)
    assert "library" not in et.jit(fn).program(sample(3), 5).explain()


def test_a_list_cannot_be_shuffled():
    def fn(x, rng):
        rng.shuffle(order := [0, 1, 2])
        return x[order]

    with pytest.raises(Unsupported, match=r"test_draws.py:\d+: .*shuffle changes a list"):
        run(fn, [sample(3), np.random.default_rng()])
