"""`eggtile check` passes true rules, finds false ones, and never passes what it could not test."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import eggtile as et
from eggtile.claims import limits
from eggtile.extract.accuracy.cancellation import Cancellation
from eggtile.extract.accuracy.guards import Guards
from eggtile.saturate.rulebook import catalogue
from eggtile.tools.check import check
from eggtile.tools.cli import main
from tests import ROOT

HERE = Path(__file__).parent
EXAMPLES = ROOT / "examples"
ROOT_OF_SQUARE = '(rewrite (Sqrt (Multiply x x)) {} :name "root-of-square" :ruleset {})'


def verdicts(text, cases=24, **options):
    found = check([("mine.egg", text)], cases=cases, prove=False, **options)
    return {v.rule.name: v for v in found}


def only(text, **options):
    (verdict,) = verdicts(text, **options).values()
    return verdict


@pytest.mark.long
def test_every_built_in_rule_is_true_and_fires(pytestconfig):
    cases = 8 if pytestconfig.getoption("sweep") else 3
    found = list(check([], built_in=True, cases=cases, prove=False))
    assert [str(v) for v in found if v.outcome != "passed"] == []
    assert {v.rule.name for v in found} == {rule.name for rule in catalogue([])}


def test_true_rules_pass():
    found = verdicts((HERE / "true.egg").read_text(), cases=4)
    assert [str(v) for v in found.values() if v.outcome != "passed"] == []


def test_false_rules_are_found():
    found = verdicts((HERE / "false.egg").read_text(), cases=40)
    missed = [name for name, v in found.items() if v.outcome != "false"]
    assert missed == [name for name in found if name.startswith("fact")]


def test_a_reorder_must_keep_accuracy_and_range():
    text = (HERE / "inaccurate.egg").read_text()
    found = verdicts(text, cases=40)
    assert [name for name, v in found.items() if "loses accuracy or range" not in str(v)] == []
    found = verdicts(text.replace(":ruleset reorder", ":ruleset fast"), cases=4)
    assert [str(v) for v in found.values() if v.outcome != "passed"] == []


@pytest.mark.parametrize(
    "rule",
    [
        "(Matmul (Matmul a b) c) (Matmul a (Matmul b c)) :when ((= (itemsize a) 4))",
        """(Matmul (Divide a s) b) (Divide (Matmul a b) s)
           :when ((= (itemsize a) 4) (constant-along-last s) (same-shape a (Divide a s)))""",
    ],
)
def test_a_rule_is_judged_with_the_guards_that_it_would_get(rule, monkeypatch):
    text = f'(rewrite {rule} :name "r" :ruleset reorder)'
    assert only(text).outcome == "passed"
    monkeypatch.setattr(Guards, "needed", lambda *args: [])
    assert "loses accuracy or range" in str(only(text))


def test_an_exact_cancellation_must_be_kept(monkeypatch):
    text = """(rewrite (Matmul (Matmul a b) c) (Matmul a (Matmul b c)) :when ((= (itemsize a) 4))
                :name "r" :ruleset reorder)"""
    monkeypatch.setattr(Cancellation, "__call__", lambda *args: ())
    assert "loses accuracy or range" in str(only(text))


def test_the_command_prints_a_small_counterexample(tmp_path, capsys):
    (path := tmp_path / "mine.egg").write_text("\n\n" + ROOT_OF_SQUARE.format("x", "fast"))
    assert main(["check", str(path)]) == 1
    assert capsys.readouterr().out.splitlines() == [
        f'{path}:3: rule "root-of-square" is false',
        "  x = -1.0 (float32): the left side gives 1.0, the right side -1.0",
        "  it equates np.sqrt(x * x) with x",
        "0 passed, 1 false, 0 not exercised",
    ]
    path.write_text(ROOT_OF_SQUARE.format("(Absolute x)", "fast"))
    assert main(["check", str(path), "--seed", "-3"]) == 0


@pytest.mark.parametrize("text", [None, "", "(rewrite (Sqroot x) x)"])
def test_a_mistake_is_no_verdict(text, tmp_path, capsys):
    if text is not None:
        (tmp_path / "mine.egg").write_text(text)
    assert main(["check", str(tmp_path / "mine.egg")]) == 2
    assert "mine.egg" in capsys.readouterr().err


def test_every_file_is_reported_on_though_some_have_mistakes(tmp_path, capsys):
    texts = {
        "unknown": "(rewrite (Sqroot x) x)",
        "failing": """(rewrite (Sum k x) (Sum (/ k (- (ndim x) (ndim x))) x)
                        :name "by-zero" :ruleset fast)""",
        "true": ROOT_OF_SQUARE.format("(Absolute x)", "fast"),
        "taken": ROOT_OF_SQUARE.format("x", "fast"),
    }
    for name, text in texts.items():
        (tmp_path / f"{name}.egg").write_text(text)
    assert main(["check", *(str(tmp_path / f"{name}.egg") for name in ("absent", *texts))]) == 2
    out, err = capsys.readouterr()
    assert 'true.egg:1: rule "root-of-square"' in out
    assert out.endswith("1 passed, 0 false, 0 not exercised\n")
    at_fault = [re.search(r"(\w+)\.egg", line)[1] for line in err.splitlines()]
    assert at_fault == ["absent", "unknown", "taken", "failing"]


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_shown_only_on_a_terminal(terminal, tmp_path, capsys, monkeypatch):
    (path := tmp_path / "mine.egg").write_text(ROOT_OF_SQUARE.format("x", "fast"))
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    assert main(["check", str(path)]) == 1
    assert ("0/1" in capsys.readouterr().err) == terminal


@pytest.mark.parametrize(("size", "outcome"), [("size", "passed"), ("typical-size", "false")])
def test_a_typical_size_proves_nothing(size, outcome):
    text = f"""(rewrite (Sum k (Astype "int64" m)) (Astype "int64" (Sum k (Astype "uint16" m)))
        :when ((= (dtype m) "bool") (< ({size} m) 65536)) :name "r" :ruleset exact)"""
    verdict = only(text)
    assert verdict.outcome == outcome
    assert ("and typically" in str(verdict)) == (outcome == "false")


def test_an_extent_that_several_axes_share_is_not_stretched():
    text = """(rewrite (Sum k (Multiply c c)) (Sum k (Multiply c c))
        :when ((constant c) (= (ndim c) 4)) :name "r" :ruleset exact)"""
    assert only(text).outcome == "passed"


@pytest.mark.parametrize(
    ("sides", "said"),
    [
        ("(Diagonal (MatrixTranspose x)) (Diagonal x)", "is a view of a view"),
        ("(Exp x) (Slice (row-axis) 3 2 x) :when ((= (ndim x) 2))", "take (axis -2, 3, 2, "),
        ("(Exp x) (Evens (last-axis) x) :when ((= (ndim x) 0))", "is given axis -1"),
        ("(Slice k 1 e (Exp x)) (Exp (Slice k 0 (- e 1) x))", "it equates np.exp(x)["),
    ],
)
def test_a_verdict_is_in_the_authors_words(sides, said):
    assert said in str(only(f'(rewrite {sides} :name "r" :ruleset fast)', cases=4))


@pytest.mark.parametrize(
    ("sides", "is_real"),
    [("(Max k (Maximum x 0)) (Max k x)", False), ("(Add x 0) x :when ((floating x))", True)],
)
def test_a_later_class_is_advised_only_for_what_may_be_true(sides, is_real):
    verdict = only(f'(rewrite {sides} :name "r" :ruleset exact)', cases=8)
    assert (verdict.outcome, "a later class" in str(verdict)) == ("false", is_real)


def test_a_seed_repeats():
    text = '(rewrite (Sum k (Multiply a b)) (Multiply (Sum k a) b) :name "r" :ruleset fast)'
    assert len({str(only(text, seed=5)) for _ in range(2)}) == 1


@pytest.mark.parametrize(
    ("guard", "cause"),
    [("(< (ndim x) 0)", "no program was found"), ("(> (size x) 10000000000)", "too large")],
)
def test_a_rule_that_cannot_be_exercised_does_not_pass(guard, cause):
    verdict = only(f'(rewrite (Exp x) x :when ({guard}) :name "r" :ruleset fast)', cases=1)
    assert verdict.outcome == "not exercised"
    assert cause in str(verdict)


def test_no_rule_meets_an_empty_array(tmp_path):
    """So there is nothing to check on one: this false rule is harmless, and cannot be exercised."""
    text = '(rewrite (Sum k x) (Prod k x) :when ((= 0 (size x))) :name "r" :ruleset exact)'
    assert only(text, cases=1).outcome == "not exercised"
    (path := tmp_path / "mine.egg").write_text(text)
    program = et.optimize(et.tensor("x", (3, 0)).sum(-1), rules=path)
    assert program(x=np.ones((3, 0), "float32")).tolist() == [0, 0, 0]


def test_a_false_fact_shows_in_the_built_in_rule_that_it_misleads():
    text = '(rule ((> (value c) 0.0) (floating c)) ((power-of-two c)) :name "r" :ruleset analyse)'
    assert verdicts(text)["divide-by-power-of-two"].outcome == "false"


def test_a_runaway_is_stopped(monkeypatch):
    monkeypatch.setattr(limits, "SECONDS", 1.5)
    text = """
    (relation counted (i64))
    (rule ((floating x)) ((counted 0) (counted 1) (counted 2)) :name "start" :ruleset analyse)
    (rule ((counted a) (counted b) (counted c) (counted d) (counted e))
          ((counted (% (+ a (* 3 (+ b (* 3 (+ c (* 3 (+ d (* 3 e)))))))) 1000003)))
          :name "grow" :ruleset analyse)
    (rewrite (Exp x) x :when ((counted n)) :name "r" :ruleset fast)
    """
    verdict = next(check([("mine.egg", text)], cases=2))
    assert re.search(r"not exercised\n.* passed the (time|memory) limit", str(verdict))


def test_a_tiling_rule_is_forced_and_run():
    step = '(rule ((= l (Loop n)) (> n 320)) ((union l (Step n 320))) :name "r" :ruleset tiling)'
    assert re.search(r"was used in \d programs that matched NumPy \(compiled", str(only(step)))


def test_a_false_fusion_rule_is_found():
    text = """(rule ((= t (Exp x))) ((union (Code t) (Variant t "exp_nonpositive")))
                    :name "r" :ruleset fusion)"""
    assert re.search(r"is false\n.*NumPy gives", str(only(text)))


def test_a_gpu_rule_is_interpreted():
    text = """(rule ((region r) (on-gpu)) ((union (Threads r) (ThreadBlock r 64)))
                    :name "r" :ruleset tiling)"""
    assert "interpreted for cuda-sm" in str(only(text))


def test_the_example_operation_passes(capsys, monkeypatch):
    monkeypatch.setattr("eggtile.tools.check.check", partial(check, cases=8))
    rules, code = (str(EXAMPLES / f"own_product.{ending}") for ending in ("egg", "py"))
    assert main(["check", rules, "--operations", code]) == 0
    assert "its code matched NumPy" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("meaning", "instruction", "expected"),
    [
        (np.square, "fmul", "its code matched"),
        (np.square, "fadd", "code fails"),
        (np.abs, "fmul", "left side gives"),
    ],
)
def test_an_operation_is_held_to_the_rule_and_its_code_to_it(meaning, instruction, expected):
    def llvm(call):
        body = f"""
            %from = getelementptr float, ptr %input0, i64 %task
            %x = load float, ptr %from
            %y = {instruction} float %x, %x
            {call.store(["%task"], "%y")}
            ret void
        """
        return call.kernel(body, tasks=call.inputs[0].shape[0])

    text = """(rewrite (Multiply x x) (Mine x) :when ((= (dtype x) "float32") (= (ndim x) 1))
                       :name "r" :ruleset exact)"""
    mine = et.Operation("Mine", meaning, cost=lambda x: 1.0, llvm=llvm)
    assert expected in str(only(text, operations=[mine], cases=6))


def test_a_tiling_rule_that_never_stops_does_not_pass():
    text = """
    (rule ((step-size n)) ((step-size (+ n 1)) (step-size (+ n 100003))) :name "up" :ruleset tiling)
    """
    assert re.search(r"not exercised\n.* passed the node limit", str(verdicts(text)["up"]))
