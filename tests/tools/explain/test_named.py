"""Rules, schedules and explanations on a program with named dimensions."""

import re

import numpy as np
import pytest

import eggtile as et
from examples.own_product import RULES, row_product
from tests.runtime.cuda.conftest import gpu  # noqa: F401

x, w = et.tensor("x", ("n", 20)), et.tensor("w", (20, 32))


def test_a_tile_may_be_longer_than_a_typical_size():
    program = et.optimize(x + 1, schedule={1: {"tile": (1000, 8)}})
    assert "3 * ceil(n / 1000) tiles of 1000 x 8" in program.explain()
    for n in 3, 1100:
        assert (program(x=np.ones((n, 20), "float32")) == 2).all()


def test_a_verdict_says_that_an_axis_is_named_and_which_sizes_it_is_of(tmp_path):
    (rules := tmp_path / "tall.egg").write_text(
        '(rewrite (Log (Exp x)) x :when ((> (extent x -2) 8)) :name "tall" :ruleset exact)'
    )
    text = " ".join(et.optimize(np.log(np.exp(x)), rules=rules).explain("tall").split())
    assert "the axis is a named dimension" in text
    assert re.search(r"largest sizes, scheduled for n = \d+", text)


def test_an_operation_refuses_a_named_axis_and_the_guard_that_it_advises_works(tmp_path):
    rule = '(rewrite (Matmul x w) (RowProduct x w) :when ({}) :name "mine" :ruleset exact)'
    (rules := tmp_path / "mine.egg").write_text(rule.format(""))
    with pytest.raises(et.Error, match=r"mine.egg:1: .* float32\[n, 20\].* fixed shapes") as error:
        et.optimize(x @ w, rules=rules, operations=row_product)
    rules.write_text(rule.format(re.search(r"\(> .*\)", str(error.value))[0]))
    assert et.optimize(x @ w, rules=rules, operations=row_product).kernels[0].operations == (
        "matmul",
    )


def test_a_rule_that_only_large_sizes_can_use_may_be_forced(tmp_path):
    (rules := tmp_path / "long.egg").write_text(
        '(rule ((= l (Loop n)) (> n 5000)) ((union l (Step n 5000))) :name "long" :ruleset tiling)'
    )
    program = et.optimize(x + 1, rules=rules, force="long")
    assert program.explain().count("tiles of 5000") >= program.explain().count("== For") > 0
    assert (program(x=np.ones((3, 20), "float32")) == 2).all()


EPILOGUES = {
    "multiply": lambda a, b, z: (a @ b) * z.shape[0],
    "add": lambda a, b, z: a @ b + z[-1],
    "absolute": lambda a, b, z: np.concatenate([z, np.abs(a @ b)]),
}


def check_epilogue(name, target):
    fn = EPILOGUES[name]
    options = {"rules": RULES, "operations": row_product, "force": "row-product"}
    compiled = et.jit(fn, target=target, dims={"z": {0: "n"}}, **options)
    for n in 1, 5:
        shapes = (9, 20), (20, 32), (n, 32)
        args = [np.random.default_rng(0).integers(-3, 4, s).astype("float32") for s in shapes]
        np.testing.assert_array_equal(compiled(*args), fn(*args))
    assert re.search(f"computes .*RowProduct.*{name}", compiled.program(*args).explain())


@pytest.mark.parametrize("name", EPILOGUES)
def test_an_epilogue_may_read_a_named_size(name):
    check_epilogue(name, "host")


@pytest.mark.sampled(1)
@pytest.mark.parametrize("name", EPILOGUES)
def test_the_same_on_a_gpu(gpu, name):  # noqa: F811
    check_epilogue(name, "cuda" if gpu else "cuda-sm80")
