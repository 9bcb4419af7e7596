"""A search in a table gives NumPy's answer, or says that the table is out of order."""

import numpy as np
import pytest

import eggtile as et

KEYS = np.array([-1, 0, 0.5, 2, 7, 99, np.nan])
SEARCHES = {
    "searchsorted": lambda x, table: np.searchsorted(table, x),
    "digitize": lambda x, table: np.digitize(x, table, right=True),
    "interp": lambda x, table: np.interp(x, table, np.sqrt(np.arange(len(table)))),
}


@pytest.mark.parametrize("n", [5, 40])
@pytest.mark.parametrize("name", SEARCHES)
def test_a_traced_table_is_checked_at_each_call(name, n):
    search, table = et.jit(SEARCHES[name]), np.arange(n) // 2 * 1.0
    np.testing.assert_array_equal(search(KEYS, table), SEARCHES[name](KEYS, table))
    table[3] = -1
    with pytest.raises(ValueError, match=rf"test_tables.py:\d+: np.{name} .* entry 3 is out of"):
        search(KEYS, table)


def test_bins_may_fall():
    search = et.jit(SEARCHES["digitize"], dims={"table": ("n",)}, disable="tiling")
    for bins in [7.0, 2, 2, 0], [2.0, 2], [1.0], [], [0, 1, np.nan]:
        want = SEARCHES["digitize"](KEYS, np.array(bins))
        np.testing.assert_array_equal(search(KEYS, np.array(bins)), want)


def test_a_constant_table_is_checked_at_once():
    with pytest.raises(et.Error, match="entry 1 is out of order"):
        np.interp(et.tensor("x", (3,)), [2, 1, 0], [0, 1, 2])


def test_a_running_sum_is_in_order_unless_a_term_is_negative():
    draw, p = et.jit(lambda p, u: np.searchsorted(p.cumsum(), u)), np.array([0.5, 1e-30, 0.5])
    assert draw(p, np.array([0.2, 0.7])).tolist() == [0, 2]
    with pytest.raises(et.Error, match="entry 2"):
        draw(p * [1, 1, -1], np.array([0.2, 0.7]))
