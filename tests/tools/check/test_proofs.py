"""With z3, a rule is "proved" only if it holds for every value of every dtype that it admits."""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from eggtile.claims.judge import Judge
from eggtile.claims.patterns import RuleIndex
from eggtile.claims.values import Sampler
from eggtile.ir import build
from eggtile.ir.dtypes import BY_NAME
from eggtile.ir.ops import FUNCTIONS
from eggtile.saturate.rulebook import rulebook
from eggtile.tools.check import check, proofs
from eggtile.tools.check.typings import OutOfReach, typings
from eggtile.tools.cli import main

z3 = pytest.importorskip("z3")

TWICE = '(rewrite (Negative (Negative x)) x :name "r" :ruleset exact)'


def verdict(rule, math, cases=2):
    text = f'(rewrite {rule} :name "r" :ruleset {math})'
    (found,) = check([("mine.egg", text)], cases=cases)
    return found


def rules_of(text):
    commands = rulebook([("mine.egg", text)], (), "fast").algebra
    return RuleIndex(commands), [c for c in commands if c.name and not c.built_in]


@pytest.mark.parametrize(
    ("rule", "math"),
    [
        ("(FloorDivide x 4) (RightShift x 2) :when ((= (itemsize x) 1))", "exact"),
        ("(Subtract a b) (Add a (Negative b))", "reorder"),
        ("(Maximum (Absolute x) c) (Absolute x) :when ((floating x) (negative c))", "exact"),
        ("(Sqrt (Multiply x x)) (Absolute x)", "fast"),
        ("(Exp (Add a b)) (Exp (Add b a))", "fast"),
    ],
)
def test_a_rule_is_proved(rule, math):
    assert f'rule "r" is proved: it holds as {math} for every' in str(verdict(rule, math))


@pytest.mark.parametrize(
    ("rule", "math"),
    [
        ("(Log (Exp x)) x", "fast"),  # z3 knows no law of these
        ("(Sum k (Sum k x)) (Sum k x) :when ((integral x))", "exact"),
        # It is equal over the reals, which is not all that its class asks.
        ('(Multiply (Multiply a 3) 5) (Multiply a 15) :when ((= (dtype a) "float32"))', "reorder"),
        # z3's model breaks a guard that it was not told of.
        ("(Minimum x c) (Minimum x (Rint c)) :when ((floating x) (whole-number c))", "fast"),
    ],
)
def test_a_rule_is_only_tested(rule, math):
    assert 'rule "r" is tested: it holds' in str(verdict(rule, math))


@pytest.mark.parametrize(
    ("rule", "math", "model"),
    [
        (
            """(Equal (BitwiseXor (Multiply x 48271) 1234567) 89) (NotEqual x x)
               :when ((= (dtype x) "int32"))""",
            "exact",
            r"(int32): the left side gives True",
        ),
        (
            "(Maximum (Absolute (Subtract (Multiply x x) 7777)) 0.0001) "
            '(Absolute (Subtract (Multiply x x) 7777)) :when ((= (dtype x) "float64"))',
            "fast",
            "88.187",
        ),
    ],
)
def test_a_model_is_a_counterexample_where_testing_finds_none(rule, math, model, monkeypatch):
    found = verdict(rule, math, cases=8)
    assert found.outcome == "false"
    assert model in str(found)
    monkeypatch.setitem(sys.modules, "z3", None)
    assert "is tested" in str(verdict(rule, math, cases=8))


@pytest.mark.parametrize(("other", "proved"), [("(Multiply b a)", True), ("(Add a b)", False)])
def test_a_relation_is_followed_to_every_rule_that_derives_it(other, proved):
    index, (*_, rule) = rules_of(f"""(relation times (Tensor Tensor Tensor))
        (rule ((= t (Multiply a b))) ((times t a b)) :name "first" :ruleset analyse)
        (rule ((= t {other})) ((times t a b)) :name "second" :ruleset analyse)
        (rule ((times t x 1) (integral x)) ((union t x)) :name "r" :ruleset exact)""")
    assert (next(proofs.doubts(index, rule), None) is None) == proved


def test_no_false_rule_is_proved():
    index, rules = rules_of(Path(__file__).with_name("false.egg").read_text())
    doubted = 0
    for rule in rules:
        with suppress(OutOfReach):
            assert next(proofs.doubts(index, rule), None), rule.name
            doubted += 1
    assert doubted > 20


@pytest.mark.parametrize(
    ("left", "guards", "count"),
    [
        ("(Add x x)", "", 13),
        ("(Add x 300)", "", 10),
        ("(Add x x)", "(floating x) (> (itemsize x) 2) (> (size x) 5)", 2),
        ("(Where c x y)", "(!= x y) (= x y)", 13),
        ("(Astype to x)", '(= to "int8")', 13),
        ("(Map1 f x)", '(= (dtype x) "bool")', 2),
    ],
)
def test_every_typing_is_listed(left, guards, count):
    index, (rule,) = rules_of(f'(rewrite {left} x :when ({guards}) :name "r" :ruleset exact)')
    assert len(typings(index, rule)) == count


@pytest.mark.parametrize("name", ["bool", "int8", "uint64", "float16", "bfloat16", "float64"])
def test_the_formulas_give_numpys_bits(name):
    from eggtile.tools.check.formulas import Bits

    dtype, encode, compared = BY_NAME[name], Bits(), 0
    sampler = Sampler(np.random.default_rng(0))
    with np.errstate(all="ignore"):
        columns = [sampler.array((6,), dtype, "special") for _ in range(3)]
        for values in zip(*columns, strict=True):
            args = [build.scalar(x, dtype) for x in values]
            terms = [build.cast(args[0], to) for to in BY_NAME.values()]
            for f in FUNCTIONS.values():
                if f.result([dtype] * f.arity) is not None:
                    terms.append(build.map_(f.name, *args[: f.arity]))
            for t in terms:
                want, got = Judge(t, t, sampler).bits(t, {}), z3.simplify(encode(t))
                if not want.unspecified and (z3.is_bv_value(got) or z3.is_fp_value(got)):
                    same = got == encode(build.scalar(want.array, t.dtype))
                    assert z3.is_true(z3.simplify(same)), (t.name, t.dtype, values)
                    compared += 1
    assert compared > 100


def test_too_little_effort_proves_nothing(monkeypatch):
    monkeypatch.setattr(proofs, "EFFORT", 10)
    assert "is tested" in str(verdict("(Add x x) (Multiply x 2) :when ((floating x))", "exact"))


@pytest.mark.parametrize(("installed", "word"), [(True, "proved"), (False, "tested")])
def test_the_status_is_the_same_without_z3(installed, word, tmp_path, capsys, monkeypatch):
    if not installed:
        monkeypatch.setitem(sys.modules, "z3", None)
    (path := tmp_path / "mine.egg").write_text(TWICE)
    assert main(["check", str(path)]) == 0
    line, total = capsys.readouterr().out.splitlines()
    assert f'rule "r" is {word}: ' in line
    assert total == "1 passed, 0 false, 0 not exercised"
