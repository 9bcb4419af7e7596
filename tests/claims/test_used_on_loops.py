"""A user's rule on loops is tested on the loops that it rewrites."""

import numpy as np
import pytest

import eggtile as et
from eggtile.claims.loop_cuts import at_several_sizes, cut_loop, steps
from eggtile.frontends import trace_function
from eggtile.ir import tensor as ir
from eggtile.ir.control_validity import check_control

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LEAST = """
(rule ((carried-value i c first next last) (= next (Fmin c x)) (independent x c) (= (ndim c) 0))
      ((let least (Squeeze (last-axis) (Min (last-axis) (Over i {terms}))))
       (union last {last}))
      :name "least" :ruleset exact)
"""
NUMBERS = "(Where (Isnan x) first x)"
TURNED = """
(rule ((= t (Negative (Subtract {operands}))) (independent x c)) ((step t c "add" (Negative x)))
      :name "turned" :ruleset {math})
"""


def written(folder, text):
    (path := folder / "mine.egg").write_text(text)
    return path


def least_of_rows(m, y):
    for i in range(1, len(m)):
        least = y[i - 1]
        for j in range(m.shape[1]):
            least = np.fmin(least, m[i, j])
        y[i] = least * 2


def turned(x):
    total = x[0]
    for i in range(len(x)):
        total = -(x[i] / 3 - total)
    return total


@pytest.mark.parametrize(
    ("terms", "last"),
    [("x", "(Fmin first least)"), (NUMBERS, "least")],
    ids=["with a NaN", "if the first is least"],
)
def test_a_false_rule_is_an_error(terms, last, tmp_path):
    path = written(tmp_path, LEAST.format(terms=terms, last=last))
    with pytest.raises(et.Error, match=r'mine.egg:2: rule "least" is false') as caught:
        et.jit(least_of_rows, rules=path).program(np.zeros((300, 2000)), np.zeros(300))
    _, data, results, advice = str(caught.value).splitlines()
    assert "m = [[" in data and "the loop gives" in results
    line = least_of_rows.__code__.co_firstlineno + 3
    assert f"test_used_on_loops.py:{line} matches it" in advice


def test_a_false_fact_is_an_error_unless_it_is_trusted(tmp_path):
    true = TURNED.format(operands="x c", math="exact").replace("turned", "true")
    false = true.replace("true", "false").replace("(Negative x)", "x")
    x = np.ones(4000)
    bystander = '(rule ((invariant x)) ((idle x)) :name "idle" :ruleset analyse)'
    path = written(tmp_path, f"(relation idle (Tensor)) {bystander} {false}")
    with pytest.raises(et.Error, match='rule "false" is false\n  first#'):
        et.jit(turned, rules=path)(x)
    assert et.jit(turned, rules=path, trust_rules=True)(x) == pytest.approx(1 + 4000 / 3)


def test_a_false_rule_that_another_builds_on_is_an_error(tmp_path):
    text = """(rule ((= t (Negative (Subtract x c))) (independent x c)) ((union t (Add c x)))
                    :name "stone" :ruleset exact)"""
    with pytest.raises(et.Error, match='rule "stone" is false'):
        et.jit(turned, rules=written(tmp_path, text))(np.ones(4000))


def test_a_rule_for_large_arrays_is_used_with_a_warning(tmp_path):
    text = TURNED.format(operands="x c", math="exact")
    path = written(tmp_path, text.replace("(independent", "(> (size x) 9999999) (independent"))
    x = et.tensor("x", (20, 10**7), "int32")
    total = et.loop(20, lambda i, total: -(x[i] - total), x[0])
    with pytest.warns(RuntimeWarning, match="rule turned .* is used untested"):
        et.optimize(total, rules=path, force="lift-reduction")


def test_a_true_rule_passes_though_a_narrow_sum_is_regrouped(tmp_path):
    path = written(tmp_path, TURNED.format(operands="x c", math="reorder"))
    x = np.ones(4000, np.float32)
    fn = et.jit(turned, rules=path)
    assert fn(x) == pytest.approx(1 - 4000 / 3, 1e-4)
    assert "is used once" in fn.program(x).explain("lift-reduction")


def test_a_loop_is_cut_out_and_made_small():
    def pairs(x, at, y):
        for i in range(len(x)):
            for j in range(i + 1, len(x)):
                y[at[j]] += x[len(x) - 1 - j] * x[:i].sum()

    x = np.zeros(100_000)
    graph = trace_function(pairs, [x, x.astype(int), x.copy()]).traced.graph
    for loop in (t for t in graph.tensors if isinstance(t.op, ir.Loop)):
        small = next(at_several_sizes(cut_loop(graph, loop, {})))
        check_control(small, 1)
        assert steps(small) < 10_000 and max(t.size for t in small.inputs) < 100
