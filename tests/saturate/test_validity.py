"""An offer that does not suit its tensors is an error that names its rule."""

import numpy as np
import pytest

import eggtile as et
from eggtile.frontends import trace_expression
from eggtile.saturate.symmetry import is_symmetric

PRODUCT, SUM = "(= d (Def t r)) (= t (Matmul a b))", "(= d (Def t r)) (= t (Sum set a))"
BLOCK = "(Fold t (partial r) (Use a (streaming r set)))"
FILL = "(= d (Fill t)) (= t (Matmul a b))"


@pytest.mark.parametrize(
    ("facts", "offer", "message"),
    [
        (PRODUCT, "(Fold t r (Use a r))", "Fold cannot compute matmul"),
        (PRODUCT, "(Dot t r (Use b r) (Use a r))", "operands of matmul, in order"),
        (PRODUCT, "(Stream t r (last-axis) (Def a r))", "a Fold or a Dot of its own tensor"),
        (SUM, f"(Stream t r (row-axis) {BLOCK})", "one axis that sum reduces"),
        (SUM, "(Stream t r set (Fold t r (Use a r)))", "the stream must walk"),
        (FILL, "(Grid t 0x11 (Use t 0x11) (Def t 0x11))", "must walk one axis"),
        (FILL, "(Grid t 0x20 (Use a 0x20) (Def t 0x20))", "its own tensor and region"),
        ("(= d (Buffer t)) (= t (Exp a))", "(Alias t (Buffer a))", "Alias cannot compute exp"),
        ("(= t (Sum set a))", '(Variant t "exp_rough")', "exp_rough is not code for sum"),
    ],
)
def test_an_unsuitable_offer(tmp_path, facts, offer, message):
    goal = "d" if "(= d" in facts else "(Code t)"
    path = tmp_path / "mine.egg"
    path.write_text(f'(rule ({facts}) ((union {goal} {offer})) :name "mine" :ruleset fusion)')
    a, b = et.tensor("a", (40, 30)), et.tensor("b", (30, 20))
    with pytest.raises(et.Error, match=f'mine.egg:1: rule "mine": .*{message}'):
        et.optimize(np.exp(a @ b).sum(-1), rules=path)


A, B = (et.tensor(name, (40, 40)) for name in "ab")
NORMS = (A * A).sum(1)


@pytest.mark.parametrize(
    ("action", "ruleset", "message"),
    [
        ("(Support t) (Mirror t)", "fusion", "is not seen to be one"),
        ('(Contraction t) (ByInstruction t "nope")', "tiling", 'named "nope"; use .*sdot.*vpdp'),
    ],
)
def test_a_false_offer_for_a_square_product(tmp_path, action, ruleset, message):
    path = tmp_path / "mine.egg"
    path.write_text(f'(rule ((= t (Matmul a b))) ((union {action})) :name "m" :ruleset {ruleset})')
    with pytest.raises(et.Error, match=f'mine.egg:1: rule "m": .*{message}'):
        et.optimize(A @ B, rules=path)


def test_symmetry_is_seen_only_where_it_is():
    distances = NORMS[:, None] + NORMS - 2 * (A @ A.T)
    true = A.T @ A, A + A.T, np.exp(A[2:] @ A[2:].T / 8), A @ B + B.T @ A.T, distances
    false = A @ B, A @ A, A - A.T, A + B.T, A @ A.T + NORMS, A[1:] @ A[:-1].T, A @ B + A.T @ B.T
    found = [*map(is_symmetric, trace_expression((*true, *false)).graph.outputs)]
    assert found == [True] * len(true) + [False] * len(false)
