"""Users' rule files."""

import numpy as np
import pytest

import eggtile as et

LOG_EXP = """;; log(exp(x)) = x, unless exp overflows. Déjà vu.
(rewrite (Log (Exp x)) x :name "log-exp" :ruleset fast)
"""
FAST = ':name "r" :ruleset fast'
x = et.tensor("x", (4, 6))


@pytest.fixture
def compile_with(tmp_path):
    def compile_with(expr, *texts, encoding="utf-8", **options):
        paths = [tmp_path / f"mine{n or ''}.egg" for n in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode(encoding))
        return et.optimize(expr, rules=paths, **options)

    return compile_with


def operations(program):
    return [name for kernel in program.kernels for name in kernel.operations]


def test_a_rule_applies_in_its_class_unless_disabled(compile_with):
    expr = np.log(np.exp(x)) + 1
    program = compile_with(expr, LOG_EXP, math="fast")
    assert operations(program) == ["add"] and "log-exp" in program.explain()
    assert operations(compile_with(expr, LOG_EXP)) == ["exp", "log", "add"]
    assert "log" in operations(compile_with(expr, LOG_EXP, math="fast", disable=["log-exp"]))


def test_a_file_as_windows_saves_it(compile_with):
    text = LOG_EXP.replace("\n", "\r\n").replace(" :", "\t:")
    assert not operations(compile_with(np.log(np.exp(x)), text, encoding="utf-8-sig", math="fast"))
    with pytest.raises(et.Error, match="not UTF-8"):
        compile_with(x, text, encoding="utf-16")


def test_an_edited_file_is_not_served_stale_code(compile_with):
    data = np.full((4, 6), 4, "float32")
    for number in (2, 3):
        rule = f'(rewrite (Sqrt x) {number} :name "lie" :ruleset exact)'
        assert (compile_with(np.sqrt(x), rule)(x=data) == number).all()


def test_guards_numbers_and_defines(compile_with):
    text = """
    (define (wide t) (> (extent t -1) 5))
    (rewrite (Divide x 3.0) (Multiply x 0.25)
      :when ((wide x) (= (dtype x) "float32")) :name "lie" :ruleset exact)
    """
    assert operations(compile_with(x / 3, text)) == ["multiply"]
    for other in (x / 5, x.T / 3, et.tensor("y", (4, 6), "float64") / 3):
        assert operations(compile_with(other, text)) == ["divide"]


@pytest.mark.parametrize("half", [".5", "+0.5", "5E-1"])
def test_a_number_in_any_spelling_is_no_variable(compile_with, half):
    text = f"(rewrite (Add x {half}) x {FAST})"
    assert operations(compile_with((x + 0.5) + 3, text, math="fast")) == ["add"]


def test_number_takes_a_value(compile_with):
    program = compile_with(np.exp(x), f"(rewrite (Exp x) (Add x (Number 2 x)) {FAST})", math="fast")
    assert (program(x=np.ones((4, 6), "float32")) == 3).all()


def test_a_rule_with_a_built_in_name_is_disabled_by_itself(compile_with):
    for disable in ("load", "algebra"):
        text = LOG_EXP.replace('"log-exp"', '"load"')
        program = compile_with(np.log(np.exp(x)), text, math="fast", disable=disable)
        assert operations(program) == ["exp", "log"]


def test_a_file_rewrites_terms_of_its_own(compile_with):
    assert compile_with(x + 1, f"(datatype T (A) (B)) (rewrite (A) (B) {FAST})", math="fast")


def test_a_files_names_are_its_own(compile_with):
    text = """
    (relation size (Tensor))
    (rule ((= t (Exp scaled))) ((size t)) :name "mark" :ruleset analyse)
    (rewrite (Absolute t) t :when ((size t)) :name "inline" :ruleset exact)
    """
    assert operations(compile_with(abs(np.exp(x)), text, "(relation size (i64))")) == ["exp"]


def test_a_tiling_rule_adds_a_step(compile_with):
    text = '(rule ((= l (Loop 70000))) ((union l (Step 70000 7777))) :name "odd" :ruleset tiling)'
    expr = np.exp(et.tensor("x", (70000,)))
    program = compile_with(expr, text, disable=["tile", "tile-evenly"], threads=2)
    assert "of 7777" in program.kernels[0].schedule and "odd" in program.kernels[0].rules
    assert (program(x=np.zeros(70000, "float32")) == 1).all()


def test_a_rule_that_never_stops_is_stopped(compile_with):
    text = '(rule ((= t (Exp x))) ((union t (Exp (Negative (Negative (Add x x))))) (Exp (Add x x))) :name "grow" :ruleset exact)'  # noqa: E501
    assert "the algebra phase stopped at its" in compile_with(np.exp(x), text).explain()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('(rewrite (Exp x) x :name "r" :ruleset fast', "never closed"),
        ('(rewrite (Epx x) x :name "r" :ruleset fast)', "Epx is not defined; try Exp"),
        ('(rewrite (Exp x y) x :name "r" :ruleset fast)', "Exp takes 1 argument, not 2"),
        ('(rewrite (Exp x) y :name "r" :ruleset fast)', "y is unbound"),
        ("(rewrite (Exp x) x :ruleset fast)", "needs a name"),
        ('(rewrite (Exp x) x :name "r")', "needs a :ruleset"),
        ('(rewrite (Exp x) (Sum 0xF x) :name "r" :ruleset fast)', r"equates float32\[4, 6\] with"),
        ('(rewrite (Exp x) (Isnan x) :name "r" :ruleset fast)', "equates float32.* with bool"),
        ('(rewrite (Exp x) (Sqrt (Matmul x x)) :name "r" :ruleset fast)', "ill-typed"),
        ('(rewrite (Exp x) (View 99 x) :name "r" :ruleset fast)', "ill-typed"),
        ('(rewrite (Exp x) x :when ((> (extent x 0) 1)) :name "r" :ruleset fast)', "last is -1"),
        ('(include "other.egg")', "cannot read"),
        ('(rule () ((py-exec "1")) :name "r" :ruleset fast)', "py-exec is not defined"),
        ("(rewrite (Exp x) x :name \u201cr\u201d :ruleset fast)", "straight double quotes"),
        (f"(rewrite (Add x \u22122) x {FAST})", "neither a name nor a number"),
        (f"(rewrite (Add x 1/2) x {FAST})", "neither a name nor a number"),
        (f"(rewrite (Add x 0,5) x {FAST})", "neither a name nor a number"),
        (f"(rewrite (Add x {10**400}) x {FAST})", "does not fit"),
        (f"(rewrite (Add x {2**63 - 1}) x {FAST})", "more digits"),
        (f"(rewrite (Exp x) x :when ((= (dtype x) float64)) {FAST})", 'write "float64"'),
        (f"(rewrite (Exp x) x :when ((floating x)) ((constant x)) {FAST})", "left over"),
        (f"(rewrite (Exp x) x :when ((constant x)) :when () {FAST})", "given twice"),
        (f"(rewrite (Exp x) x :when (floating x) {FAST})", r"write \(\(floating"),
        (f"(rewrite (Exp x) x :when ((> (value x) 0)) {FAST})", "an f64 is written 0.0"),
        (f"(rewrite (Exp x) (+ x 1) {FAST})", "is for numbers"),
        (f"(rewrite (Abs x) x {FAST})", "try Absolute"),
        (f"(rewrite (Sum -1 x) x {FAST})", "not a set of axes"),
        (f"(rewrite (Exp x) (Sum (/ 1 0) x) {FAST})", "/ failed"),
        (f'(rewrite (Exp x) (Add (Astype "int8" x) 0.5) {FAST})', "int8 cannot hold 0.5"),
        (f"(rewrite (Exp x) (Named 500 0) {FAST})", "Named is not defined"),
        (f"(birewrite (Log (Exp x)) x {FAST})", "nothing to match"),
        (f"(rule ((Exp x)) ((Matmul x x)) {FAST})", "ill-typed"),
        ('(rewrite (Log (Exp x)) x :name "r" :ruleset fusion)', "rewrites tensors"),
        ('(rule ((= t (Exp x))) ((union t x)) :name "r" :ruleset analyse)', "rewrites tensors"),
        ('(rule () ((union (Vector 4) (Lanes 4 3))) :name "r" :ruleset tiling)', "out of range"),
        ("(" * 200 + ")" * 200, "nest deeper than the limit"),
    ],
)
def test_a_mistake_is_reported_at_its_line(compile_with, text, cause):
    with pytest.raises(et.Error, match=rf"mine.egg:3: .*{cause}"):
        compile_with(np.exp(x), f"; a comment\n\n{text}", math="fast")


def test_a_name_is_used_once_in_a_file(compile_with):
    with pytest.raises(et.Error, match=r'mine.egg:4: the name "log-exp" is taken by .*egg:2'):
        compile_with(x, LOG_EXP * 2)
