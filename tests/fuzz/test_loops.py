"""A sample of the fuzzer's programs with loops, and a fault that is planted for it to find."""

import pytest

from eggtile.frontends.numpy.functions import formulas
from fuzz.campaign import finding
from fuzz.cases import draw
from fuzz.shrink import shrink
from fuzz.trial import trial


@pytest.mark.parametrize(
    ("front_end", "back_end", "count"),
    [("loops", "traced", 8), ("loops", "host", 3), ("sizes", "traced", 8), ("sizes", "host", 2)],
)
def test_programs_with_loops(front_end, back_end, count):
    cases = [draw(seed, [front_end, back_end]) for seed in range(count)]
    outcomes = [*map(trial, cases)]
    assert not [finding(*each) for each in zip(cases, outcomes, strict=True) if each[1].failed]
    assert sum(outcome.verdict == "passed" for outcome in outcomes) >= count - 1


def test_a_wrong_result_is_found_and_shrunk(monkeypatch):
    monkeypatch.setitem(formulas.FORMULAS, "add", lambda a, b: formulas.apply("subtract", a, b))
    cases = (draw(seed, ["traced"]) for seed in range(20))
    case, first = next((c, o) for c in cases if (o := trial(c)).verdict == "wrong")
    _, last = shrink(case, first, trial, budget=20)
    assert last.verdict == "wrong"
    assert len(last.outline.source) < len(first.outline.source)
