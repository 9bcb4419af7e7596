import numpy as np

from bench.loops import report
from bench.loops.measure import Growth
from bench.loops.runner import Runner
from bench.loops.suite import PROGRAMS, Program, mismatch
from bench.results import Row, Run


def test_a_program_that_writes_starts_each_call_from_the_same_data(monkeypatch):
    seen = []

    def double(x, y):
        seen.append(x[0])
        x *= 2
        return y.sum()

    monkeypatch.setitem(PROGRAMS, "double", Program("", double, lambda r: (np.ones(2), np.ones(3))))
    runner = Runner("numpy")
    results, _ = runner.load("double")
    runner.round(0)
    assert seen == [1, 1]
    assert mismatch(results, [np.array(3.0), np.full(2, 2.0)]) is None
    assert "off by" in mismatch(results, [np.array(3.0), np.array([2, np.nan])])


def test_a_failure_misses_the_targets():
    good = Row("a", "", "", 0, 0, {"numpy": 9.0, "numba": 4.0, "eggtile": 1.0}, {"eggtile": 1.0})
    bad = Row("b", "", "", 0, 0, {"numpy": 9.0}, failures={"eggtile": "wrong result"})
    assert "missed" not in report.page(Run("normal", {}, [good]))
    assert report.page(Run("normal", {}, [good, bad])).count("missed") == 4
    linear, square = (Growth("a", [1, n], [1, 1], [5, 5]) for n in (10, 100))
    assert [report.scaling_page([x]).count("missed") for x in (linear, square)] == [0, 1]
