import numpy as np
import pytest

from eggtile.ir.dtypes import kind
from fuzz.numpy.generator import assert_matches, random_program
from tests.programs import run


@pytest.mark.sampled(40)
@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_random_programs(seed, special):
    fn, args = random_program(seed, special=special, max_size=4000)
    assert_matches(run(fn, args), fn)


def test_programs_go_on_from_inexact_values():
    programs = [
        random_program(seed, dtypes=["float32"], max_size=500)[0].drawn for seed in range(200)
    ]
    steps = [step for program in programs for step in program.steps]
    laws = {step.law for step in steps if any(x.error is not None for x in step.operands)}
    assert laws >= {"moves", "rounds", "smooth", "sums"}


def test_a_seed_gives_one_program():
    (first, these), (second, those) = random_program(7), random_program(7)
    assert str(first.drawn) == str(second.drawn)
    assert [a.tobytes() for a in these] == [a.tobytes() for a in those]


@pytest.mark.parametrize("seed", range(10))
def test_the_comparison_notices_wrong_results(seed):
    fn, args = random_program(seed, dtypes=["float32"], max_size=500)
    got = run(fn, args)
    spoilt = [x * np.array(1.1, x.dtype) + 1 if kind(x.dtype) == "f" else x == 0 for x in got]
    with pytest.raises(AssertionError):
        assert_matches([np.resize(x, x.shape if x.size else 1) for x in spoilt], fn)
