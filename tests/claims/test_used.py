"""A user's rule is tested where a program uses it: a false one is an error, a true one is kept."""

import pickle
import re

import numpy as np
import pytest

import eggtile as et
from eggtile.claims import used
from eggtile.claims.judge import Judge
from eggtile.compilation import compiler_for
from eggtile.errors import RuleError
from eggtile.frontends import trace_expression
from eggtile.options import Options
from eggtile.tools.cli import main

ROOT = '(rewrite (Sqrt (Multiply x x)) x :name "r" :ruleset exact)'
IN_BYTES = """(rewrite (Sum k (Astype "int64" m)) (Astype "int64" (Sum k (Astype "uint8" m)))
    :when ((= (dtype m) "bool")) :name "r" :ruleset exact)"""
THROUGH_FLOATS = """(rewrite (Matmul (Astype "int32" a) (Astype "int32" b))
    (Astype "int32" (Matmul (Astype "float32" a) (Astype "float32" b)))
    :when ((= (dtype a) "int8") (= (dtype b) "int8")) :name "r" :ruleset exact)"""
POSITIVE = """(relation above (Tensor))
    (rule ((= t (Exp x))) ((above t)) :name "exp" :ruleset analyse)
    (rule ((= t ({} a b)) (above a) (above b)) ((above t)) :name "both" :ruleset analyse)
    (rewrite (Absolute x) x :when ((above x)) :name "r" :ruleset exact)"""
# It is true only with the extent of the axis that it matched.
TIMES_COUNT = """(rewrite (Sum (last-axis) (Add x 1)) (Add (Sum (last-axis) x) {})
    :when ((= (extent x -1) 4096)) :name "r" :ruleset fast)"""
BY_HALVES = """(rewrite (Matmul a b)
    (Add (Matmul (FirstHalf (last-axis) a) (FirstHalf (row-axis) b))
         (Matmul (SecondHalf (last-axis) a) ({} (row-axis) b)))
    :when ((written (Matmul a b)) (> (extent a -1) 8000)) :name "r" :ruleset exact)"""

X, Y = (et.tensor(name, (8192, 8192)) for name in "ab")
ROWS = et.tensor("rows", (3, 4096))
BYTES = et.tensor("q", (2048, 2048), "int8").astype("int32")


def root(x):
    return np.sqrt(x * x)


def count(*shape):
    return (et.tensor("x", shape) > 0).sum(-1)


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "mine.egg").write_text(text)
        return path

    return write


def rewrite_and_test(expr, path, math="fast"):
    """The algebra alone, with the rule forced, and then the test of it."""
    graph = trace_expression(expr).graph
    compiler = compiler_for(Options(rules=path, math=math, force="r"))
    rewritten = compiler.rewrite(graph)
    assert "r" in rewritten.used
    used.require_true(rewritten.forms, rewritten.used, graph, rewritten.rules, compiler.options)


def test_the_error_has_a_counterexample_and_both_places(file):
    path, x = file("\n\n" + ROOT), et.tensor("x", (5,))
    with pytest.raises(RuleError) as error:
        et.optimize(root(x + 2), rules=path)
    *lines, advice = str(error.value).splitlines()
    assert lines == [
        f'{path}:3: rule "r" is false',
        "  x = -1.0 (float32): the left side gives 1.0, the right side -1.0",
        "  it equates np.sqrt(x * x) with x",
    ]
    assert re.fullmatch(r"  test_used.py:\d+ matches it\. .* trust_rules=True\.", advice)


@pytest.mark.parametrize(
    ("text", "expr"),
    [
        (ROOT, root(X @ Y)),
        (IN_BYTES, count(50_000, 256)),
        (THROUGH_FLOATS, BYTES @ BYTES),
        (POSITIVE.format("Subtract"), abs(np.exp(X @ Y) - np.exp(Y))),
        (TIMES_COUNT.format(4095), (ROWS + 1).sum(-1)),
        (BY_HALVES.format("FirstHalf"), X @ Y),
        (
            """(rewrite (Where (Equal x 12345) y x) x :when ((same-shape x y))
                :name "r" :ruleset fast)""",
            (lambda p: np.where(p == 12345, X, p))(X @ Y),
        ),
        (  # it matches only what `divide-by-power-of-two` makes
            '(rewrite (Exp (Multiply x 0.125)) (Exp x) :name "r" :ruleset fast)',
            np.exp(X / 8),
        ),
        (
            '(rewrite (Max k (Maximum x 0)) (Max k x) :name "r" :ruleset exact)',
            np.maximum(ROWS, 0).max(1),
        ),
    ],
    ids=range(9),
)
def test_a_false_use_is_found_on_small_arrays(text, expr, file, monkeypatch):
    sizes = []
    search = Judge.counterexample

    def counterexample(judge, *args, **options):
        sizes.append(0 if judge.elementwise else judge.size)
        return search(judge, *args, **options)

    monkeypatch.setattr(Judge, "counterexample", counterexample)
    with pytest.raises(RuleError, match=r'rule "r" is false\n.* the left side gives'):
        rewrite_and_test(expr, file(text))
    assert max(sizes) < 2**18


@pytest.mark.parametrize(
    ("text", "expr"),
    [
        (IN_BYTES, count(50_000, 255)),  # the rule is false, but not of rows so short
        (POSITIVE.format("Add"), abs(np.exp(X @ Y) + np.exp(Y))),
        (TIMES_COUNT.format(4096), (ROWS + 1).sum(-1)),
        (BY_HALVES.format("SecondHalf"), X @ Y),
        ('(rewrite (Log (Exp x)) x :name "r" :ruleset fast)', np.log(np.exp(X))),
        (
            '(rewrite (Log (Exp x)) x :when ((admits "fast")) :name "r" :ruleset exact)',
            np.log(np.exp(X)),
        ),
        (
            '(rewrite (Sum k (Divide x 3)) (Divide (Sum k x) 3) :name "r" :ruleset reorder)',
            (X / 3).sum(0),
        ),
    ],
    ids=range(7),
)
@pytest.mark.filterwarnings("error")
def test_a_true_use_is_kept(text, expr, file):
    rewrite_and_test(expr, file(text))


def test_a_rule_is_held_to_its_own_class(file):
    with pytest.raises(RuleError, match="rests on a law of a function"):
        rewrite_and_test(
            np.log(np.exp(X)), file('(rewrite (Log (Exp x)) x :name "r" :ruleset reorder)')
        )


def test_a_named_axis_is_tried_at_other_sizes(file):
    with pytest.raises(RuleError, match=r"all True \(bool\[3, \d+\]\)"):
        et.optimize(count(3, "n"), rules=file(IN_BYTES), force="r")


def test_a_rule_is_tested_though_another_gets_the_credit(file):
    path = file('(rewrite (Arcsinh x) (Divide x 8) :name "r" :ruleset exact)')
    with pytest.raises(RuleError, match='rule "r" is false'):
        et.optimize(np.arcsinh(ROWS), rules=path)


def test_a_rule_that_is_not_used_is_not_tested(file):
    path = file('(rewrite (Negative x) (Arcsinh x) :name "r" :ruleset exact)')
    program = et.optimize(-et.tensor("x", (2,)), rules=path)
    assert program(x=np.ones(2, "float32")).tolist() == [-1, -1]


def test_a_rule_that_cannot_be_tested_is_warned_of(file, monkeypatch):
    monkeypatch.setattr(used, "_MOST", 0)
    with pytest.warns(RuntimeWarning, match="is used untested: its arrays are too large"):
        rewrite_and_test(count(3, 300), file(IN_BYTES))


def test_the_cache_and_built_in_rules_need_no_test(file, monkeypatch):
    path = file(ROOT.replace(" x :name", " (Absolute x) :name").replace("exact", "fast"))
    expr = root(et.tensor("x", (11,)))
    et.optimize(expr, rules=path, math="fast")
    monkeypatch.setattr(used, "require_true", None)
    assert et.optimize(expr, rules=path, math="fast").kernels[0].operations == ("absolute",)
    assert et.optimize(expr / 8).stats["rules"]["divide-by-power-of-two"]["uses"]


def test_trust_is_kept_with_a_program_and_serves_no_other(file, tmp_path):
    path, x = file(ROOT), -np.ones(3, "float32")
    trusting = et.jit(root, rules=path, trust_rules=True)
    assert pickle.loads(pickle.dumps(trusting))(x).tolist() == [-1] * 3
    with pytest.raises(RuleError, match="is false"):
        et.jit(root, rules=path)(x)
    trusting.program(x).save(saved := tmp_path / "root.eggtile")
    assert et.load(saved, threads=1)(x=x).tolist() == [-1] * 3
    with pytest.warns(RuntimeWarning, match="compiled without its rules"):
        assert et.load(saved, trust_rules=False)(x=x).tolist() == [1] * 3
    with pytest.raises(TypeError, match="trust_rules must be True or False"):
        et.jit(root, trust_rules="no")


def test_the_command_can_trust_rules(file, tmp_path, capsys):
    (source := tmp_path / "model.py").write_text("import numpy as np\nf = lambda x: np.sqrt(x * x)")
    command = ["explain", f"{source}:f", "7:float32", "--rules", str(file(ROOT))]
    assert main(command) == 2
    assert "the left side gives 1.0" in capsys.readouterr().err
    assert main([*command, "--trust-rules"]) == 0
