"""The lines of mistakes, the limits of a file, and the catalogue of rules."""

import sys
from functools import partial

import pytest

import eggtile as et
from eggtile.saturate.commands import ALGEBRA
from eggtile.saturate.rulebook import catalogue, rulebook

FAST = ':name "r" :ruleset fast'
LONG = f"""(define (twice x)
  (Add x x))
(rewrite (Log
           (Exp x))
  (twice
     x)
  :when ((floating x)
         (> (size x) 1))
  {FAST})"""


def read(text):
    return [rule for rule in catalogue([("f.egg", text)]) if not rule.built_in]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("right", "wrong", "line"),
    [
        ("Add", "Ad", 2),
        ("(Exp x)", "(Exp x x)", 4),
        ("  x)", "  y)", 6),
        ("(floating x)", "(floating z)", 7),
        ("(floating x)", '(same-shape x "y")', 7),
        (" 1)", " 1.0)", 8),
        ("fast", "fats", 9),
    ],
)
def test_the_line_is_that_of_the_form_at_fault(right, wrong, line, newline):
    with pytest.raises(et.Error, match=f"^f.egg:{line}: "):
        read("\ufeff" + LONG.replace(right, wrong).replace("\n", newline))


@pytest.mark.parametrize("head", ["py-exec", "py-eval", "include", "input", "output", "panic"])
@pytest.mark.parametrize(
    "text",
    [
        '(HEAD "f")',
        f'(rule ((HEAD "f")) () {FAST})',
        f'(rule () ((HEAD "f")) {FAST})',
        f'(define (call f) (f "f")) (rule () ((call HEAD)) {FAST})',
        '(function f () String :merge (HEAD "f"))',
        "(sort S (HEAD i64))",
        "(relation r (HEAD))",
    ],
)
def test_nothing_else_of_egglog_is_in_reach(text, head):
    with pytest.raises(et.Error, match=r"^f.egg:1: "):
        read(text.replace("HEAD", head))


def doubling(first, body, count):
    defines = (f"(define (d{n + 1} x) {body.replace('D', f'd{n}')})" for n in range(count))
    return f"(datatype T (A) (P T T)) (define (d0 x) {first}) {' '.join(defines)}"


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (" ".join(f"(sort S{n})" for n in range(5001)), "at most 5000 forms"),
        (doubling("(P x x)", "(D (D x))", 9) + f"(rule () ((d9 (A))) {FAST})", "200000"),
        (
            (doubling("(A)", "(P (D (A)) (D (A)))", 40) + f"(rule () ((d40 (A))) {FAST})").replace(
                "A", "A" * 99
            ),
            "200000",
        ),
        (
            doubling("(P (A) " * 70 + "x" + ")" * 70, "(D (D x))", 2)
            + f"(rule () ((d2 (A))) {FAST})",
            "limit, 250",
        ),
        (doubling("(A)", "(D x)", 2000) + f"(rule () ((d2000 (A))) {FAST})", "too deeply"),
        (
            f'(relation r (String)) (define (d) (r "{"a" * 190_000}"))'
            + "".join(f'(rule () ((d)) :name "r{n}" :ruleset fast)' for n in range(30)),
            "the file expands past",
        ),
    ],
    ids=["forms", "arguments", "calls", "depth", "chain", "file"],
)
def test_limits(text, limit, request):
    request.addfinalizer(partial(sys.setrecursionlimit, sys.getrecursionlimit()))
    sys.setrecursionlimit(1000)  # which a library may have raised
    with pytest.raises(et.Error, match=f"^f.egg:1: .*{limit}"):
        read(text)


def test_the_catalogue_has_each_rule_with_its_equation():
    text = f";; ---- Logs\n;; log(1) = 0\n(define (one) 1)\n(rewrite (Log (one)) 0 {FAST})"
    *ours, theirs = catalogue([("f.egg", text)])
    assert (theirs.name, theirs.comment, theirs.built_in) == ("r", "log(1) = 0", False)
    assert all(rule.built_in for rule in ours)
    assert all(rule.comment for rule in ours if rule.ruleset in ALGEBRA)
    assert {rule.name: rule.comment for rule in ours}["times-one"] == "x * 1 = x"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("strasen", 'no rule is named "strasen"; try "strassen"'),
        ("strassen", 'math="reorder" does not admit its class; pass math="fast"'),
        ("fusion", "is a group"),
        ("pack", "its group is disabled"),
    ],
)
def test_a_rule_that_cannot_be_forced(name, cause):
    with pytest.raises(et.Error, match=cause):
        rulebook((), ["tiling"], "reorder", force=[name])
