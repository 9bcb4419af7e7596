"""Moves that gain only together are found, and the price of kernels settles close forms."""

import numpy as np
import pytest

import eggtile as et
from eggtile.compilation import compiler_for
from eggtile.extract import form_prices, rivals
from eggtile.frontends import trace_expression
from eggtile.ir.interpret import evaluate
from eggtile.options import Options
from fuzz import prices
from tests import ROOT

V3 = "x86-64-v3"
INDICES = ROOT / "tests/rules/indices.egg"
MINE = """
(rewrite (Subscript (last-axis) n (Matmul a b)) (Matmul a (Subscript (last-axis) n b))
  :name "some-columns" :ruleset exact)
(rule ((= t (Slice (last-axis) i j (Accumulate "add" (last-axis) x)))
       (= j (extent x -1)) (= i (- j 1)))
      ((union t (Sum (last-axis) x)))
      :name "last-of-cumsum" :ruleset fast)
"""
rng = np.random.default_rng(0)


@pytest.fixture
def mine(tmp_path):
    (path := tmp_path / "mine.egg").write_text(MINE)
    return path


@pytest.fixture
def priced(monkeypatch):
    """The graphs that are planned only for their price."""
    graphs, price = [], rivals._Contest.price
    monkeypatch.setattr(
        rivals._Contest, "price", lambda self, part: graphs.append(part.graph) or price(self, part)
    )
    return graphs


@pytest.fixture
def blind(monkeypatch):
    """An estimate that takes a scan to cost no more than a sum."""
    monkeypatch.setattr(form_prices, "_SCANNED", 1)


def chosen(expr, step="choose", **options):
    """It checks that the form has the written values."""
    written = trace_expression(expr).graph
    found = getattr(compiler_for(Options(V3, **options)), step)(written)
    graph = getattr(found, "rewritten", found).graph
    data = {t.op.name: rng.random(t.shape).astype(t.dtype) / 8 for t in written.inputs}
    for got, wanted in zip(*(evaluate(g.outputs, data) for g in (graph, written)), strict=False):
        np.testing.assert_allclose(got, wanted, rtol=1e-3)
    return found


def test_two_products_move_together_to_share_one():
    x = et.tensor("x", (256, 256))
    q, k = (x @ et.constant(rng.random((256, n), "float32")) for n in (12, 4))
    found = chosen({"q": q, "k": k}, "rewrite", rules=[INDICES])
    assert found.used == ["merge-products"] * 2
    assert len(found.graph.outputs) == 2  # its values are the written ones, so it needs no guard


def test_two_readers_move_together_to_leave_a_product(mine):
    y = et.tensor("a", (256, 16)) @ et.tensor("b", (16, 256))
    both = chosen({"first": y[:, 0], "last": y[:, -1]}, "rewrite", rules=[mine])
    assert both.used == ["some-columns"] * 2
    assert not chosen({"first": y[:, 0], "last": y[:, -1], "y": y}, "rewrite", rules=[mine]).used


def test_a_form_that_ties_by_the_estimate_may_win_by_its_kernels(mine, blind):
    found = chosen(np.cumsum(et.tensor("x", (256, 256)), 1)[:, -1], math="fast", rules=[mine])
    assert found.rewritten.used == ["last-of-cumsum"]
    assert any(v.fused and v.seconds > found.planner.seconds for v in found.verdicts)


def test_equal_layers_are_priced_once_and_only_nearby(mine, blind, priced):
    x = et.tensor("x", (256, 256))
    for n in range(8):
        x = et.tensor(f"b{n}", (256, 256)) * np.cumsum(x, 1)[:, -1]
    found = chosen(x, math="fast", rules=[mine])
    assert found.rewritten.used.count("last-of-cumsum") == 8
    as_chosen, with_rival, *_ = priced
    assert len(as_chosen.inputs) == len(with_rival.inputs) < len(found.rewritten.graph.inputs)
    assert len(priced) < 8


def test_a_gain_beyond_doubt_is_not_priced(priced):
    a, b = et.tensor("a", (512, 512)), et.tensor("b", (512, 512))
    found = chosen(a @ b @ et.tensor("v", (512, 8)) / 8, math="fast")
    assert "chain-right" in found.rewritten.used
    assert found.verdicts
    assert not priced


@pytest.mark.parametrize("seed", [3, 19, 31, 32, 52, 291])  # the estimate errs in the last two
def test_admitting_a_rule_never_raises_the_predicted_time(seed):
    comparisons = [*prices.comparisons(prices.draw(seed))]
    assert comparisons
    assert all(comparison.obeys for comparison in comparisons), comparisons
