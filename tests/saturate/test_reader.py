"""Users' rule files."""

import re

import numpy as np
import pytest

import eggtile as et
from eggtile.saturate.rulebook import _read_built_in
from tests import ROOT

LOG_EXP = """;; log(exp(x)) = x, unless exp overflows. Déjà vu.
(rewrite (Log (Exp x)) x :name "log-exp" :ruleset fast)
"""
FAST = ':name "r" :ruleset fast'
FUSION, TILING = ':name "r" :ruleset fusion', ':name "r" :ruleset tiling'
x = et.tensor("x", (4, 6))


@pytest.fixture
def compile_with(tmp_path):
    def compile_with(expr, *texts, encoding="utf-8", **options):
        paths = [tmp_path / f"mine{n or ''}.egg" for n in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode(encoding))
        # Many of these rules are false, so that a result shows whether they fired.
        return et.optimize(expr, rules=paths, trust_rules=True, **options)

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
    for encoding in ("utf-16", "utf-16-le", "utf-16-be"):
        with pytest.raises(et.Error, match=r"mine.egg:1: .*UTF-16"):
            compile_with(x, text, encoding=encoding)
    with pytest.raises(et.Error, match=r"mine.egg:2: .*not UTF-8"):
        compile_with(x, "\n" + text, encoding="latin-1")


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
        (f"(rewrite (exp x) x {FAST})", "try Exp"),
        (f"(rewrite (Log (Exp x))) x {FAST})", r"has a \) too many"),
        (f"(rewrite (Log (Exp x) x {FAST}))", r"a \) is missing"),
        (f"(rewrite (Sum x -1) x {FAST})", "axes come before"),
        (f'(rewrite (Exp x) (Astype x "int8") {FAST})', "x is a Tensor where a String belongs"),
        (f'(rewrite (Exp x) (Astype "float" x) {FAST})', 'not a dtype; try "float32"'),
        (f"(rewrite (Exp x) (Add x (size x)) {FAST})", r"\(size x\) is an i64 where a Tensor"),
        (f"(rewrite (Exp x) (Sum (axes y) x) {FAST})", "y is unbound"),
        (f"(rewrite (Exp x) x :when ((same-shape x y)) {FAST})", "only a guard mentions y"),
        (f"(rewrite (Exp x) x :when ((> (size x) n)) {FAST})", "only a guard mentions n"),
        (f"(rewrite (Exp x) x :when ((supports avx2)) {FAST})", 'write "avx2"'),
        (f'(rewrite (Exp x) x :when ((> (target "L2") 1)) {FAST})', 'try "l2"'),
        (f"(rewrite (Exp x) x :when ((% (size x) 2)) {FAST})", "not a condition"),
        (f"(rule ((Exp x)) ((let z (Log x)) (Sum (axes z) z)) {FAST})", "nothing is known yet"),
        ('(rewrite (Exp x) x :name "r" :ruleset exat)', "not a ruleset; try exact"),
        ("(function low (Tensor) f64 :merge (max old 0))", "an f64 is written 0.0"),
        ("(relation r (i64)) (relation r (f64))", "declared twice"),
        (f"(rewrite (Loop n) (Step 320 n) {TILING})", r"key of its goal, \(Loop n\)"),
        (f"(rewrite (Loop n) (Lanes n 4) {TILING})", "is for a Vector"),
        (f"(rule ((Loop n)) ((Step n 4)) {TILING})", "offered to nothing"),
        (f"(rule ((Loop n) (Loop m)) ((union (Loop n) (Loop m))) {TILING})", "key of its goal"),
        (f"(rewrite (Use t r) (Load t (whole)) {FUSION})", "key of its goal"),
        (f"(rewrite (Use t r) (Stage t r (Def t 0)) {FUSION})", "Def of its own key"),
        (f"(rewrite (Def t r) (Apply1 t r (Fill t)) {FUSION})", "takes a Use"),
        (f"(rewrite (Def t r) (Apply1 t r (Use (Exp t) r)) {FUSION})", "only algebra may"),
        (f"(rewrite (Loop n) (Step n 4) {FUSION})", "never fire in fusion.*:ruleset tiling"),
        (f"(rewrite (Exp x) x :when ((output x)) {FAST})", "never fire in fast"),
        ("(" * 200 + ")" * 200, "nest deeper than the limit"),
    ],
)
def test_a_mistake_is_reported_at_its_line(compile_with, text, cause):
    with pytest.raises(et.Error, match=rf"mine.egg:3: .*{cause}"):
        compile_with(np.exp(x), f"; a comment\n\n{text}", math="fast")


def test_a_name_is_used_once_in_a_file(compile_with):
    with pytest.raises(et.Error, match=r'mine.egg:4: the name "log-exp" is taken by .*egg:2'):
        compile_with(x, LOG_EXP * 2)
    with pytest.raises(et.Error, match=r'mine1.egg:2: the name "log-exp" is taken by .*mine.egg'):
        compile_with(x, LOG_EXP, LOG_EXP)


def test_a_file_is_small(compile_with):
    with pytest.raises(et.Error, match=r"mine.egg:1: .*at most 1 MiB"):
        compile_with(x, "(" * (2**20 + 1))


def test_accents_in_names(compile_with):
    text = (
        '(define (carré é) (Multiply é é)) (rewrite (Sqrt (carré à)) à :name "déjà" :ruleset fast)'
    )
    assert "déjà" in compile_with(np.sqrt(x * x) + 1, text, math="fast").explain()


def test_hiding_a_name_leaves_what_is_built_on_it(compile_with):
    text = f"""(datatype Mine (Number f64) (Map1) (BroadcastLike)) (define (axis k) k)
    (rewrite (Exp x) 2 :when ((> (size x) (axis 0))) {FAST})"""
    assert (compile_with(np.exp(x), text, math="fast")(x=np.ones((4, 6), "float32")) == 2).all()


@pytest.mark.parametrize(
    ("guard", "holds", "fails"),
    [
        ("(positive c)", 3, -3),
        ("(negative c)", -3, 3),
        ("(between c -1 3.5)", 3.5, 4),
        ("(between c -1 3.5)", -1, -2),
        ("(whole-number c)", -3, 2.5),
        ("(multiple-of (extent x -1) (to-i64 (value c)))", 3, 4),
    ],
)
def test_guards_on_numbers(compile_with, guard, holds, fails):
    text = f'(rewrite (Add x c) x :when ({guard}) :name "lie" :ruleset exact)'
    assert not operations(compile_with(x + holds, text))
    assert operations(compile_with(x + fails, text)) == ["add"]


def test_a_guard_on_the_target(compile_with):
    text = '(rewrite (Exp x) x :when ((on-cpu) (supports "avx2")) :name "lie" :ruleset exact)'
    assert operations(compile_with(np.exp(x) + 1, text, target="x86-64-v3")) == ["add"]
    assert "exp" in operations(compile_with(np.exp(x) + 1, text, target="cuda-sm90"))


def test_the_analysis_in_the_reference(compile_with):
    reference = (ROOT / "docs/reference/rules.md").read_text("utf-8")
    text = "".join(re.findall(r"```lisp\n(.*?)```", reference, re.S))
    floor = np.maximum(np.maximum(x, 2), np.exp(x))
    assert "absolute" not in operations(compile_with(abs(floor), text, math="fast"))
    assert "absolute" in operations(compile_with(abs(np.maximum(x, -2)), text, math="fast"))


@pytest.mark.parametrize("target", ["x86-64-v3", "cuda-sm90"])
def test_a_fusion_rule_joins_kernels(compile_with, target):
    text = f"(rewrite (Use t r) (Inline t r (Def t r)) :when ((= t (Exp x))) {FUSION})"
    expr = np.sqrt(np.exp(et.tensor("x", (512, 512))))
    options = {"target": target, "disable": ["inline", "stage", "share-kernel"]}
    assert len(compile_with(expr, **options).kernels) == 2
    (kernel,) = compile_with(expr, text, **options).kernels
    assert "r" in kernel.rules


def test_a_tiling_rule_for_a_gpu(compile_with):
    text = f"(rule ((region r) (on-gpu)) ((union (Threads r) (ThreadBlock r 64))) {TILING})"
    expr = np.exp(et.tensor("x", (1 << 20,)))
    (kernel,) = compile_with(expr, text, target="cuda-sm90", disable="thread-block").kernels
    assert "r" in kernel.rules and "64 threads" in kernel.schedule


@pytest.mark.parametrize(
    "rule",
    [
        f"(rule ((Take k a i) (Sin b)) ((Take k b i)) {FAST})",
        f"(rule ((Update s a v) (Sin b)) ((Update s b v)) {FAST})",
    ],
)
def test_a_named_axis_is_not_as_long_as_another_of_the_same_typical_size(compile_with, rule):
    a, b = np.exp(et.tensor("a", ("m",))), et.tensor("b", ("n",))
    picked = a[et.tensor("i", (5,), "int64")]
    a[:2] = 1
    with pytest.raises(et.Error, match="ill-typed"):
        compile_with((picked, a, np.sin(b)), rule, math="fast")


def test_a_slice_that_only_a_requirement_keeps_in_range_can_be_rewritten(compile_with):
    a, b = np.exp(et.tensor("a", ("m",))), et.tensor("b", ("n",))
    a[: b.shape[0]] = np.log(np.exp(b))
    program = compile_with(a, LOG_EXP, math="fast")
    assert program(a=np.zeros(3, "f"), b=np.float32([500, 600])).tolist() == [500, 600, 1]


def test_the_built_in_files_hold_none_of_the_mistakes_that_users_are_told_of():
    assert _read_built_in(trusted=False).commands == _read_built_in().commands
