"""What `jit` cannot do at every call fails the trace, whoever catches it, and changes nothing."""

import numpy as np
import pytest

import eggtile as et
from fuzz.state import twins

REFUSED = {
    "next(ticks)": "would change `ticks`",
    "[*generator]": "would change `generator`",
    "time.time()": r"time.time\(\) may give",
    "[*map(clock, [1])]": "may give",
    "os.urandom(1)": "may give",
    "datetime.datetime.now()": "may give",
    "open(os.devnull)": "may give",
    "np.load('absent.npy')": "may give",
    "threading.Thread(target=print).start()": "may give",
    "scipy.stats.qmc.LatinHypercube(3).random(1)": "random numbers",
    "x * field": "to_numpy",
    "max(1e-300, x.astype('f4').sum())": r"max\(\) needs",
    "table[:] = x; shared.sum()": "would read `table` after",
    "series.sample(1)": "may give",
    "series.pop(0)": "would change `series`",
    "series.drop(0, inplace=True)": "would change `series`",
    "series[0] = 5": "would change `series`",
    "x * series": "to_numpy",
    "series * x": "to_numpy",
    "np.stack([x, series])": "to_numpy",
    "x + pd.Series(X)": "to_numpy",
    "x + np.ma.ones(3)": "own arithmetic",
    "x + Unit()": "own arithmetic",
    "hasattr(x, 'strides')": "has no `strides`",
    "f'{x}'": "making text",
    "sorted([Pair(1), Pair(2)])": "cannot follow this call of Pair.__lt__",
    "kept.other = lambda: x": "keeps a new function",
    "with np.errstate(divide='raise'): 1 / x": "errstate",
}
REFUSING = """
import datetime, os, threading, time, pandas as pd, scipy.sparse, scipy.stats
import xarray
field = xarray.DataArray(X, dims="a")
ticks, generator, clock = itertools.count(), (i for i in range(9)), time.sleep
rng, frozen, series, table = np.random.default_rng(0), scipy.stats.norm(), pd.Series(X), X.copy()
shared = pd.Series(table, copy=False)
kept = types.SimpleNamespace(u=np.zeros(3), history=[])
class Unit:
    __array_ufunc__ = NotImplemented
    def __array__(self, dtype=None, copy=None): return X
class Pair(collections.namedtuple("Pair", "a")):
    def __lt__(self, other): return table[0] > 0
@jit
def f(x):
    kept.u += x
    kept.history.append(x + 1)
    try:
        BODY
    except Exception:
        pass
"""


@pytest.mark.parametrize(("body", "message"), REFUSED.items())
def test_a_refusal_is_not_caught_and_changes_nothing(body, message):
    scope = twins.scope_of(REFUSING.replace("BODY", body), et.jit)
    before, drawn = twins.State(scope), np.random.get_state()[1:3]
    with pytest.raises(et.Error, match=rf"^\w+.py:\d+: .*({message})"):
        scope["f"](scope["X"])
    twins.State(scope).require_equal(before, body)
    np.testing.assert_equal(np.random.get_state()[1:3], drawn)
    assert (next(scope["ticks"]), scope["series"].tolist()) == (0, [1, -2, 3])
