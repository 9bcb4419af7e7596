import json
import time

import numpy as np

import eggtile as et
from eggtile.saturate.engine import Engine
from eggtile.saturate.reader import read

x = et.tensor("x", (64, 48))


def test_each_iteration_has_its_size_and_time():
    stats = et.optimize(np.exp(x * 1).sum(1)).stats
    assert stats == json.loads(json.dumps(stats))
    assert stats["version"] == 1
    for phase in stats["phases"]:
        history = phase["history"]
        assert len(history) == phase["iterations"]
        assert history[-1]["nodes"] == phase["nodes"]
        assert all(0 < step["classes"] < step["nodes"] for step in history)
        assert 0 < sum(step["seconds"] for step in history) <= phase["seconds"]
        assert phase["runaway"] is None
    analyse, algebra = (phase["history"][-1]["classes"] for phase in stats["phases"][:2])
    assert algebra == analyse - 1  # x * 1 has joined x


def test_each_rule_has_its_matches_time_and_uses():
    program = et.optimize(np.exp(x * 1).sum(0))
    rules = program.stats["rules"]
    assert rules["times-one"]["uses"] == 1
    assert rules["times-one"]["matches"] >= 1
    assert rules["times-one"]["seconds"] > 0
    assert rules["chain-left"]["matches"] == rules["chain-left"]["uses"] == 0
    used = {name for name, rule in rules.items() if rule["uses"]}
    assert used == {"times-one", *program.kernels[0].rules}


def test_the_steps_account_for_the_compile():
    start = time.perf_counter()
    seconds = et.optimize(np.tanh(x) @ x.T).stats["seconds"]
    elapsed = time.perf_counter() - start
    assert list(seconds) == [
        *("algebra_saturation", "algebra_extraction", "schedule_saturation", "search"),
        *("lowering", "code_generation"),
    ]
    assert min(seconds.values()) > 0
    assert sum(seconds.values()) < elapsed


def test_the_time_of_a_slow_rule_is_in_seconds():
    text = """(relation a (i64)) (relation b (i64 i64 i64))
    (rule ((a i) (a j) (a k)) ((b i j k)) :name "cube" :ruleset analyse)"""
    engine = Engine(list(read(text, "cube.egg", {}, "")))
    engine.state([f"(a {n})" for n in range(60)])
    phase = engine.run("analyse", ["analyse"], None)
    assert phase.seconds / 50 < phase.rule_seconds["cube"] < phase.seconds


def test_a_stepping_stone_is_credited():
    h, v = et.tensor("h", (256, 512), "float16"), et.tensor("v", (512, 16))
    rules = et.optimize((h / h[:, :1]) @ v).stats["rules"]
    assert rules["divide-after-widening"]["uses"] == rules["scale-rows-after-matmul"]["uses"] == 1


def test_a_rule_that_only_matched_nearby_is_not_credited():
    a, b, c = (et.tensor(n, s) for n, s in (("a", (200, 200)), ("b", (200, 200)), ("c", (200, 2))))
    rules = et.optimize((a / a[:, :1]) @ c + (b @ a) @ c).stats["rules"]
    assert rules["chain-right"]["uses"] == rules["scale-rows-after-matmul"]["uses"] == 1
    assert rules["chain-left"]["matches"] > rules["chain-left"]["uses"] == 0
