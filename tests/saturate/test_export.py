import json
import re

import numpy as np
import pytest
from egglog import bindings

import eggtile as et
from eggtile.compilation import compile_cached
from eggtile.frontends import trace_expression
from eggtile.options import Options
from eggtile.tools.explain.egraph import export

ODD = 'é") (panic "x\n'
a, b, c = et.tensor(ODD, (200, 200)), et.tensor("b", (200, 200)), et.tensor("c", (200, 2))
TRACED = trace_expression(np.log(np.exp(a @ b @ c)) + np.ones((200, 2), "float32").cumsum(0))
MINE = """(birewrite (Add x y) (Add y x) :name "é) ; (x" :ruleset exact)
(rewrite (Log (Exp x)) x :name "times-one" :ruleset reorder)
(rule ((= loop (Loop n)) (> n 77)) ((union loop (Step n 77))) :name "tile-77" :ruleset tiling)"""


@pytest.fixture(params=["built-in", "own"])
def options(request, tmp_path):
    (path := tmp_path / 'a\n(panic "b").egg').write_text(MINE, "utf-8")
    return Options("x86-64-v3", rules=[path] * (request.param == "own"), trust_rules=True)


def cheapest(egraph):
    """Each root's cost as a tree, as extraction-gym's bottom-up extractor finds it."""
    nodes, best = egraph["nodes"], {}
    for _ in range(30):
        for node in nodes.values():
            below = [best.get(nodes[child]["eclass"], np.inf) for child in node["children"]]
            best[node["eclass"]] = min(best.get(node["eclass"], np.inf), node["cost"] + sum(below))
    return [best[root] for root in egraph["root_eclasses"]]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("layer", ["algebra", "schedule"])
def test_json_is_in_the_serialised_form(options, layer):
    egraph = json.loads(export(compile_cached(TRACED, options), layer, "json"))
    assert list(egraph) == ["nodes", "root_eclasses", "class_data"]
    for node in egraph["nodes"].values():
        assert [type(field) for field in node.values()] == [str, list, str, float]
        assert list(node) == ["op", "children", "eclass", "cost"]
        assert egraph["class_data"][node["eclass"]]["type"]
    assert any(ODD in node["op"] for node in egraph["nodes"].values())
    assert max(cheapest(egraph)) < 1e20


def test_algebra_costs_favour_the_form_that_is_chosen():
    def cost(**options):
        egraph = export(
            compile_cached(trace_expression(a @ b @ c), Options(**options)), "algebra", "json"
        )
        return cheapest(json.loads(egraph))[0]

    assert cost() < cost(disable="chain-right") / 3


def test_the_plan_costs_nothing_and_other_offers_do():
    egraph = json.loads(export(compile_cached(TRACED, Options("x86-64-v3")), "schedule", "json"))
    assert set(cheapest(egraph)) == {0}
    steps = [node["cost"] for node in egraph["nodes"].values() if node["op"].startswith("Step")]
    assert steps.count(1) > steps.count(0)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("layer", ["algebra", "schedule"])
def test_the_script_replays_to_the_same_rows(options, layer):
    script = export(compile_cached(TRACED, options), layer, "egg")
    egraph = bindings.EGraph()
    for line in script.splitlines():  # one text would take egglog 13.2 quadratic time
        outputs = egraph.run_program(*egraph.parse_program(line))
    stated = {table: int(n) for table, n in re.findall(r"(?m)^;; rows (\S+) (\d+)$", script)}
    assert stated["Named"] > 5
    assert {table: rows for table, rows in outputs[0].sizes if rows} == stated
    names = {"algebra": ["chain-right", "é) ; (x"], "schedule": ["stage", "tile-77"]}[layer]
    assert all(f':name "{name}"' in script for name in names[: 1 + len(options.rules)])


def test_an_unknown_layer():
    with pytest.raises(et.Error, match="layer must be"):
        export(compile_cached(TRACED, Options()), "tiles", "json")
