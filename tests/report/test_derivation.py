"""`explain` shows how the written form became the chosen one, and the forms that lost."""

import pickle
import re

import numpy as np
import pytest

import eggtile as et
from eggtile.report.records import LostForm, Rewrite
from eggtile.report.words import entries

V3 = "x86-64-v3"
a, b, v = et.tensor("a", (256, 258)), et.tensor("b", (256, 256)), et.tensor("v", (256, 2))


def chain():
    hidden = np.tanh(a)
    return hidden[:, 2:].T @ b @ v / 8


def before_kernels(program):
    return program.explain().split("\n\nkernel 1 ")[0]


@pytest.fixture(scope="module")
def program():
    return et.optimize(chain(), V3, math="fast", disable=["scale-left-operand"])


def test_a_step_has_its_rule_its_line_and_both_expressions(program):
    line = chain.__code__.co_firstlineno + 1
    text = before_kernels(program)
    assert f"t1 is the tanh at test_derivation.py:{line}, float32[256, 258]" in text
    assert (
        f"chain-right   (test_derivation.py:{line + 1})\n"
        "  before    (t1[:, 2:].T @ b) @ v\n"
        "  after     t1[:, 2:].T @ (b @ v)\n"
    ) in text
    assert re.search(r"the program as written   \w+ [\d.]+ us, [\d.]+ times as slow", text)


def test_it_survives_the_cache_a_file_and_a_pickle(program, tmp_path):
    program.save(tmp_path / "chain.eggtile")
    cached = et.optimize(chain(), V3, math="fast", disable=["scale-left-operand"])
    for copy in cached, et.load(tmp_path / "chain.eggtile"), pickle.loads(pickle.dumps(program)):
        assert copy._compiled.report.derivation == program._compiled.report.derivation
        assert before_kernels(copy) == before_kernels(program)


def test_a_form_that_accuracy_rules_out_has_its_price_and_the_reason():
    z = et.tensor("x", (256, 4)) @ et.tensor("w", (4, 64))
    text = before_kernels(et.optimize(z.T @ z, V3, disable=["fusion", "tiling"]))
    assert re.search(r"estimated .* as quick\n  chosen .*\n  instead .*x\.T @ x", text)
    assert "ruled out It regroups the product of a matrix with its own transpose" in text


def test_a_large_program_gets_a_short_account():
    x = et.tensor("t1", (40,))
    for _ in range(30):
        x = np.sin(x) / 2
    for n in range(1, 12):
        x = np.sin(x)[1:] * 1 if n == 1 else np.sin(x[1:]) / 4
    text = before_kernels(et.optimize(x, V3, disable=["tiling"]))
    assert "divide-by-power-of-two   (30 places: test_derivation.py:" in text
    assert "  before    t1_ / 2.0\n  after     t1_ * 0.5\n" in text
    assert re.search(r"and \d+ more steps: see Program.report", text)
    assert len(text.splitlines()) < 45


def test_a_program_that_no_rule_changes_has_none():
    assert "\n" not in before_kernels(et.optimize(np.exp(v), V3))


def test_a_rival_that_undoes_a_step_only_names_it():
    step = Rewrite(("chain-right",), "(a @ b) @ v", "a @ (b @ v)")
    undone = LostForm(Rewrite((), step.after, step.before), 1.0, fused=False)
    _, (rival,) = entries([step], [undone], 1.0, [])
    assert rival.remark.startswith("without step 1   estimated") and not rival.fields
