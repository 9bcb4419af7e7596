"""An offer that does not suit its tensors is an error that names its rule."""

import numpy as np
import pytest

import eggtile as et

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
