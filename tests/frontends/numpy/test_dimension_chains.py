"""Random chains of shape-changing steps on named dimensions, against NumPy at small sizes."""

import random

import pytest

from eggtile.errors import Error
from tests.frontends.numpy.oracle import lines
from tests.frontends.numpy.test_dimensions import answered, case_of

STEPS = lines("""
    y = y[1:]
    y = y[:-2]
    y = y[:2]
    y = y[::2]
    y = y[2::-1]
    y = y[-2::-2]
    y = y[:n]
    y = y[m // 2 :]
    y = y[: y.shape[0] // 2]
    y = y[-1][None]
    y = y[[0, -1]]
    y = y.T
    y = y.T
    y = y.reshape(-1, 1)
    y = y.reshape(-1, 2)
    y = y.sum(0, keepdims=True)
    y = y.max(1, keepdims=True)
    y = y.cumsum(0) + y.shape[0]
    y = y @ y.T
    y = np.concatenate([y, y[1:]])
    y = np.pad(y, ((1, 0), (0, 0)))
    y = np.pad(y, ((0, 1), (0, 0)), 'edge')
    y = np.roll(y, 1, 0)
    y = np.tile(y, (2, 1))
    y = np.diff(y, axis=0)
    y = np.tril(y)
    y = np.array_split(y, 3)[1]
    y = windows(y, 2, 0).sum(-1)
    y = y.copy(); y[1::2] = 7
    y = y.copy(); y[1:] = y[:-1]
    """)


def check_chain(seed):
    rng = random.Random(seed)
    steps = rng.choices(STEPS, k=rng.randint(2, 4))
    case = case_of("; ".join(["y = (x * 4).astype(int)", *steps, "y"]))
    try:
        case.expression()
    except Error:
        return False
    return any(answered(case, [{"m": m, "n": n} for m in (0, 1, 2, 3, 6) for n in (0, 1, 4)]))


@pytest.mark.parametrize("first", [0, 50])
def test_chains(first):
    assert sum(map(check_chain, range(first, first + 50))) > 35
