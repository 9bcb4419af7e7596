import functools
import operator
import threading
import time
import warnings

import numpy as np
import pytest

import eggtile as et
from eggtile.frontends import trace_expression
from eggtile.saturate.sandbox.pickler import GraphPickler

HARMLESS = '(rewrite (Log (Exp x)) x :name "log-exp" :ruleset reorder)\n'
COUNTER = """(relation count (i64)) (rule () ((count 0)) :name "seed" :ruleset RULESET)
(rule ((count n)) ((count (+ n 1))) :name "count-up" :ruleset RULESET)
"""
NUMBERS = f"""(relation n (i64)) (relation cube (i64 i64 i64))
(rule () ({" ".join(f"(n {i})" for i in range(30))}) :name "digits" :ruleset analyse)
(relation m (i64)) (rule ((n a) (n b)) ((m (+ (* 30 a) b))) :name "numbers" :ruleset analyse)
"""
CUBIC = NUMBERS + '(rule ((m a) (m b) (m c)) ((cube a b c)) :name "cubic" :ruleset exact)'
SLOW = NUMBERS + (
    '(rule ((m a) (m b) (m c) (m d) (< (+ (+ a b) (+ c d)) 0)) ((n a)) :name "slow" :ruleset exact)'
)
X = np.random.default_rng(0).random((40, 50)).astype("float32")


def usual(x):
    return np.log(np.exp(x)).sum(1)


def write(folder, text):
    (path := folder / "mine.egg").write_text(HARMLESS + text)
    return path


def stopped(folder, text, f=usual, **options):
    """The phase, limit and rule that are named, once the program is seen to be right."""
    with pytest.warns(RuntimeWarning) as caught:
        program = et.jit(f, rules=write(folder, text), trust_rules=True, **options).program(X)
    np.testing.assert_allclose(program(x=X), f(X), rtol=1e-5)
    (phase,) = (phase for phase in program.stats["phases"] if phase["runaway"])
    for words in (" ".join(program.explain().split()), str(caught[0].message)):
        assert phase["runaway"] in words
        assert phase["stop"] in words
    if f is usual:
        assert program.stats["rules"]["log-exp"]["uses"] == 1
    return phase["name"], phase["stop"], phase["runaway"].replace(f"{folder}/", "")


@pytest.mark.parametrize(
    ("ruleset", "phase", "limit"),
    [
        ("analyse", "analyse", "node limit"),
        ("exact", "algebra", "iteration limit"),
        ("fusion", "fuse", "node limit"),
    ],
)
def test_a_counter(tmp_path, ruleset, phase, limit):
    found = stopped(tmp_path, COUNTER.replace("RULESET", ruleset), node_limit=1000)
    assert found == (phase, limit, "count-up (mine.egg:3)")


def test_an_analysis_that_changes_one_row_for_ever(tmp_path):
    text = """(function depth (Tensor) i64 :merge (max old new))
    (rule ((written t)) ((set (depth t) 0)) :name "start" :ruleset analyse)
    (rule ((= d (depth t))) ((set (depth t) (+ d 1))) :name "deeper" :ruleset analyse)"""
    assert stopped(tmp_path, text, time_limit=1) == ("analyse", "time limit", "deeper (mine.egg:4)")


def test_associativity_with_commutativity(tmp_path):
    def long_sum(x):
        return functools.reduce(operator.add, (x[i] for i in range(24)))

    text = """(rewrite (Add a b) (Add b a) :name "commute" :ruleset reorder)
    (rewrite (Add (Add a b) c) (Add a (Add b c)) :name "associate" :ruleset reorder)"""
    assert stopped(tmp_path, text, long_sum) == ("algebra", "node limit", "associate (mine.egg:3)")


def test_a_join_that_outgrows_memory_in_one_iteration(tmp_path):
    found = stopped(tmp_path, CUBIC, memory_limit=150 << 20)
    assert found == ("algebra", "memory limit", "cubic (mine.egg:5)")


def test_an_iteration_that_outlasts_the_time_is_killed_and_not_cached(tmp_path):
    for _ in range(2):
        start = time.monotonic()
        found = stopped(tmp_path, SLOW, time_limit=1)
        assert found == ("algebra", "time limit", "slow (mine.egg:5)")
        assert 1 < time.monotonic() - start < 20


def test_a_cached_program_still_warns(tmp_path):
    text = COUNTER.replace("RULESET", "analyse")
    assert stopped(tmp_path, text, node_limit=900) == stopped(tmp_path, text, node_limit=900)


def test_a_tiling_rule_that_feeds_built_in_ones(tmp_path):
    text = '(rule ((= l (Loop n))) ((Loop (+ n 1))) :name "longer" :ruleset tiling)'
    assert stopped(tmp_path, text, node_limit=5000) == ("tile", "node limit", "longer (mine.egg:2)")


def test_a_rule_of_ones_own_that_is_only_fed_is_not_blamed(tmp_path):
    text = COUNTER.replace("RULESET", "analyse") + (
        "(relation seen (i64 i64))"
        '(rule ((count n)) ((seen n 0) (seen n 1) (seen n 2)) :name "see" :ruleset analyse)'
    )
    assert stopped(tmp_path, text, node_limit=1000)[2] == "count-up (mine.egg:3)"


@pytest.mark.parametrize("budget", [{"node_limit": 1}, {"time_limit": 0}])
def test_a_budget_too_small_for_anything_blames_no_rule(tmp_path, budget):
    with warnings.catch_warnings(action="error"):
        program = et.jit(usual, rules=write(tmp_path, ""), trust_rules=True, **budget).program(X)
    np.testing.assert_allclose(program(x=X), usual(X), rtol=1e-5)
    assert {phase["runaway"] for phase in program.stats["phases"]} == {None}


def test_a_rule_that_runs_away_cannot_be_forced(tmp_path):
    text = '(rule ((= l (Loop n))) ((Loop (+ n 1))) :name "longer" :ruleset tiling)'
    with pytest.raises(et.Error, match=r"longer .* cannot be forced"):
        options = {"force": "longer", "node_limit": 5000, "trust_rules": True}
        et.jit(usual, rules=write(tmp_path, text), **options).program(X)


@pytest.mark.parametrize("limit", [-1, 1.5, "1G", True])
def test_a_bad_memory_limit(limit):
    with pytest.raises(et.Error, match="memory_limit must be"):
        et.optimize(et.tensor("x", (3,)) + 1, memory_limit=limit)


def test_an_exception_in_a_callback_is_itself(tmp_path):
    mine, lock = KeyError("mine"), threading.Lock()

    def meaning(x):
        assert lock  # which no pickle could carry
        raise mine

    operation = et.Operation("Mine", meaning, cost=lambda x: 0, llvm=lambda call: None)
    rules = write(tmp_path, '(rewrite (Exp x) (Mine x) :name "mine" :ruleset exact)')
    with pytest.raises(KeyError) as caught:
        et.jit(usual, rules=rules, operations=operation, trust_rules=True).program(X)
    assert caught.value is mine


def test_constants_stay_behind_and_deep_graphs_come_back_as_themselves():
    x = et.tensor("x", (1 << 20,)) + np.arange(1 << 20, dtype="float32")
    for _ in range(3000):
        x = np.sin(x)
    graph, here, there = trace_expression(x).graph, GraphPickler(), GraphPickler()
    sent = here.dumps(graph)
    assert len(sent) < 1 << 20
    assert here.loads(there.dumps(there.loads(sent))) == graph
