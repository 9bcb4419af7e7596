import itertools

import numpy as np
import pytest

import eggtile as et
from tests.programs import run


def test_crossing_vectors_give_numpys_answer_or_are_refused():
    refused = 0
    for i, j, step in itertools.product(range(3), range(3), (1, -1)):

        def assign(a, i=i, j=j, step=step):
            a[i] = a[::step, j]

        plain, copied, ours = (np.arange(9.0).reshape(3, 3) for _ in range(3))
        assign(plain)
        copied[i] = copied[::step, j].copy()
        if np.array_equal(plain, copied):
            run(assign, (ours,))
            np.testing.assert_array_equal(ours, plain)
        else:
            refused += 1
            with pytest.raises(et.Error, match=r"Add \.copy\(\)"):
                run(assign, (ours,))
    assert refused < 18
