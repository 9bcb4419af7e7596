import numpy as np
import pytest

import eggtile as et


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_factors_that_balance_stay_in_range(dtype):
    def products(x):
        return x.prod(), x.prod(-1), x.T.prod(0), x.prod((0, 2), keepdims=True)

    x = np.tile(np.array([8, 0.125], dtype), (3, 2, 8000))
    x[1, 1, 7] = 0.5
    for got, want in zip(et.jit(products)(x), products(x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_named_count_of_factors_may_be_none():
    program = et.optimize(et.tensor("x", (2, "n")).prod(1), disable="tiling")
    for n in 0, 1, 4001:
        x = np.resize(np.float32([8, 0.125]), (2, n))
        np.testing.assert_array_equal(program(x=x), x.prod(1))
