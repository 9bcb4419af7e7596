"""`explain(rule)` gives each of its answers, and its matcher agrees with egglog's."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import eggtile as et
from eggtile.options import Options
from eggtile.pipeline import Compiler
from eggtile.report.words import compared
from eggtile.saturate.algebra import saturate_algebra
from eggtile.saturate.engine import Engine
from eggtile.saturate.scheduling import saturate_schedules
from eggtile.saturate.tables import Tables
from eggtile.tools.explain import probes
from eggtile.tools.explain.misses import MissExplainer

MINE = """
;; log(exp(x)) = x
(rewrite (Log (Exp x)) x :name "log-exp" :ruleset fast)
(rewrite (Maximum x 0) (Multiply (Add x (Absolute x)) 0.5)
  :when ((floating x) (> (* 2 (extent x -1)) 4096)) :name "wide" :ruleset exact)
(rule ((= loop (Loop n)) (> n 3)) ((union loop (Step n 3))) :name "tile-3" :ruleset tiling)
(relation positive (Tensor))  ; no element is negative
(rule ((= t (Add a b)) (= (dtype t) "int8")) ((positive t)) :name "small-sum" :ruleset analyse)
(rewrite (Maximum x 0) x :when ((positive x)) :name "already" :ruleset exact)
(rewrite (Diagonal (MatrixTranspose x)) (Diagonal x) :name "turned" :ruleset exact)
(rewrite (Max k x) x :when ((= (& k (axes x)) 0)) :name "deep" :ruleset exact)
"""


def layer(x, w, b):
    return np.maximum(x @ w + b, 0)


LINE = f"test_verdict.py:{layer.__code__.co_firstlineno + 1}"


def compiled(fn, *shapes, target="x86-64-v3", **options):
    return et.jit(fn, target=target, **options).program(*(np.zeros(s, "f") for s in shapes))


def why(program, rule):
    return " ".join(program.explain(rule).split())


def chain(a, b, c):
    return a @ b @ c


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    (path := tmp_path_factory.mktemp("rules") / "mine.egg").write_text(MINE)
    return path


@pytest.fixture(scope="module")
def program(mine):
    return compiled(layer, (128, 64), (64, 96), (96,), rules=mine, disable="pack")


@pytest.mark.parametrize(
    "rule, phrases",
    [
        ("log-ex", ['no rule is named "log-ex"', 'Try "log-exp"']),
        ("fusion", ["is a group", "inline"]),
        ("pack", ["is disabled", 'disable= names "pack"']),
        ("log-exp", ["does not admit the class fast", "has no Log", "log(exp(x)) = x", "egg:3"]),
        ("chain-right", ["no match", f"the matmul at {LINE}", "finds the input x"]),
        ("wide", ["guard (> (* 2 (extent x -1)) 4096)", LINE, "-1) is 96", "192 > 4096"]),
        ("already", ["needs (positive x)", '"small-sum"', 'guard (= (dtype t) "int8")', "float32"]),
        ("prepack", ["guard (constant x)", "the input w"]),
        ("warp-mma", ['(supports "mma")', "target lacks"]),
        ("shift-exp", ["no match", '"scaled-exp"', "has no Exp"]),
        ("tile-3", ["lost on cost", "slow", "tiles of 3 x", 'force="tile-3"']),
        ("inline", ["is used once", f"kernel 1: matmul, add, maximum ({LINE})", "without"]),
        ("round-sizes", ["only gathers facts", "read by tile"]),
        ("kernel", ["every program"]),
    ],
)
def test_each_answer(program, rule, phrases):
    text = why(program, rule)
    assert [phrase for phrase in phrases if phrase not in text] == [], text


def test_an_algebra_rule_is_placed_and_priced():
    shapes = (256, 256), (256, 256), (256, 2)
    line = chain.__code__.co_firstlineno + 1
    assert f"used once where it rewrites test_verdict.py:{line}" in why(
        compiled(chain, *shapes), "chain-right"
    )
    shapes = (2, 64), (64, 64), (64, 64)
    plain, forced = (
        sum(k.predicted_seconds for k in compiled(chain, *shapes, force=force).kernels)
        for force in ((), "chain-right")
    )
    text = why(compiled(chain, *shapes), "chain-right")
    assert f"lost on cost, being {compared(forced, plain)}" in text


def test_it_owns_up_when_forcing_is_quicker(monkeypatch):
    program = compiled(chain, (2, 64), (64, 64), (64, 64))
    real = Compiler.compile

    def quicker(compiler, traced, graph):
        result = real(compiler, traced, graph)
        kernels = tuple(replace(k, seconds=k.seconds / 1000) for k in result.report.kernels)
        return replace(result, report=replace(result.report, kernels=kernels))

    monkeypatch.setattr(Compiler, "compile", quicker)
    assert "though the program is predicted quicker with it" in why(program, "chain-right")


def test_a_missing_fact_is_traced_to_a_disabled_rule():
    program = compiled(lambda x: np.exp(x * 1), (9,), disable="times")
    assert re.search(r'rule "times" .*, but it is disabled', why(program, "times-one"))


def test_a_budget_is_blamed():
    program = compiled(lambda x: np.exp(x * 1), (9,), node_limit=0)
    assert "a budget cut it off" in (text := why(program, "times-one"))
    assert "algebra phase stopped at its node limit" in text


def test_a_runaway_is_named(tmp_path):
    (path := tmp_path / "grow.egg").write_text(
        """(relation count (i64))
        (rule ((= t (Exp x))) ((count 1)) :name "start" :ruleset analyse)
        (rule ((count n)) ((count (* 2 n)) (count (+ 1 (* 2 n)))) :name "grow" :ruleset analyse)"""
    )
    with pytest.warns(RuntimeWarning):
        program = compiled(np.exp, (9,), rules=path, node_limit=3000)
    assert re.search(r"budget .* grow \(.*grow.egg:3\)", program.explain())
    assert "it was stopped" in why(program, "grow")


def test_on_a_gpu():
    pytest.importorskip("cuda.bindings.nvrtc")
    program = compiled(layer, (128, 64), (64, 96), (96,), target="cuda-sm80")
    assert 'guard (on-cpu) does not hold. Here (target "gpu") is 1' in why(program, "pack")
    assert "is used" in why(program, "thread-tiles")


def test_a_cached_program_loads_egglog_only_when_asked(tmp_path):
    script = (
        "import sys, numpy as np, eggtile as et\n"
        "p = et.optimize(np.log(et.tensor('x', (5, 3)) @ np.tri(3, dtype='f')))\n"
        f"p.report({str(tmp_path / 'r.html')!r})\n"
        "print('egglog' in sys.modules, p.explain('chain-left'))"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(2))
    assert second == first.replace(b"True", b"False", 1) and b"finds the constant" in second


def test_a_program_does_not_hold_its_constants_twice():
    weights = np.tri(64, dtype="f")
    program = et.optimize(et.tensor("x", (8, 64)) @ weights)
    assert [t.op.value.strides for t in program._compilation.traced.graph.constants] == [(0, 0)]


def test_a_rule_is_asked_about_by_name(program):
    with pytest.raises(et.Error, match="name of a rule"):
        program.explain(["tile"])


def test_a_runner_up_says_how_it_differs():
    def mixed(q, k):
        e = np.exp((s := q @ k.T) - s.max(-1, keepdims=True))
        return (e / e.sum(-1, keepdims=True)) @ k

    program = compiled(mixed, (256, 64), (256, 64))
    first, *differences = program.explain().partition("runner-up")[2].splitlines()
    assert "slower" in first and differences
    assert {line.strip() for line in differences}.isdisjoint(
        program.kernels[0].schedule.split("\n")
    )


@pytest.mark.parametrize("target", ["x86-64-v3", "cuda-sm90"])
def test_the_matcher_agrees_with_egglog_on_every_built_in_rule(target):
    x, w = et.tensor("x", (128, 600)), et.tensor("w", (600, 600))
    e = np.exp((s := (x * x + 3) @ w) - s.max(-1, keepdims=True))
    y = (e / e.sum(-1, keepdims=True)) @ w.T
    graph = et.frontends.trace_expression(np.abs(y.cumsum(1).reshape(-1))).graph.numbered()
    options = Options(target, math="fast")
    rules = probes.in_force(options)
    algebra, scheduling = Engine(rules.algebra), Engine(rules.scheduling)
    forms, early = saturate_algebra(graph, rules, options, algebra)
    _, late = saturate_schedules(graph, rules, options, scheduling)
    assert {phase.stop for phase in (*early, *late)} == {"saturated"}
    for tables, commands, phases in (
        (Tables.of_algebra(algebra, forms), rules.algebra, early),
        (Tables.of_schedules(scheduling, graph), rules.scheduling, late),
    ):
        explainer = MissExplainer(tables, commands, {}, [""] * len(graph.tensors))
        chosen = [c for c in commands if c.name and (c.ruleset != "analyse" or phases is early)]
        found = {rule.name for rule in chosen if explainer.examine([rule]) is None}
        matched = {name for phase in phases for name in phase.matches}
        assert found == matched & {rule.name for rule in chosen}
        assert 10 < len(found) < len(chosen)


def test_a_fact_is_given_the_meaning_beside_its_declaration(program):
    assert '"masked" means: a reduction or product' in why(program, "skip-masked-blocks")
    assert '"positive" means: no element is negative.' in why(program, "already")


def test_views_and_axes_are_told_in_words(mine):
    program = compiled(lambda x: np.diagonal(x.T) + x.max(0), (8, 8), rules=mine)
    assert "Diagonal of MatrixTranspose is a view of a view" in why(program, "turned")
    assert "k is axis -2" in why(program, "deep")
