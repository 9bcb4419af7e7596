"""Random programs, under the best schedule and a random legal one, against NumPy."""

import pytest

from tests.schedules import check_random_program


@pytest.mark.parametrize("seed", range(120))
def test_random_program(seed):
    check_random_program(seed)
