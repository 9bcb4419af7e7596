"""Rules offer, extraction chooses, lowering derives; and the layout is the pipeline."""

import ast
import re
import subprocess
import sys
import tomllib
from dataclasses import fields
from pathlib import Path
from typing import get_type_hints

import numpy as np
import pytest

import eggtile as et
from eggtile.ir import offers
from eggtile.ir.tensor import Tensor
from tests import ROOT

PACKAGE = Path(et.__file__).parent
V3 = et.Target("x86-64-v3")
rng = np.random.default_rng(0)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer(x, w, b):
    return softmax(np.maximum(x @ w + b, 0))


DATA = {
    name: rng.standard_normal(shape).astype("float32")
    for name, shape in {"x": (150, 70), "w": (70, 90), "b": (90,)}.items()
}


def checked_layer(**options):
    program = et.optimize(layer(*(et.tensor(n, x.shape) for n, x in DATA.items())), **options)
    np.testing.assert_allclose(program(DATA), layer(**DATA), rtol=1e-3, atol=1e-6)
    return program


def product(target, **options):
    a, b = et.tensor("a", (2048, 2048)), et.tensor("b", (2048, 2048))
    (kernel,) = et.optimize(a @ b, target, **options).kernels
    return kernel


def test_without_fusion_each_operation_is_a_kernel():
    names = ["matmul", "add", "maximum", "max", "subtract", "exp", "sum", "divide"]
    assert [k.operations for k in checked_layer(disable="fusion").kernels] == [(n,) for n in names]


def test_without_tiling_loops_are_plain():
    program = checked_layer(disable="tiling")
    assert {k.schedule.splitlines()[0] for k in program.kernels} == {"plain loops, 1 thread"}
    assert not re.search(r"<\d+ x float>|call void %parallel", program.source())


def test_with_both_there_is_one_vectorised_kernel():
    program = checked_layer()
    assert len(program.kernels) == 1
    assert re.search(r"<\d+ x float>", program.source())


@pytest.mark.sampled(6)
@pytest.mark.parametrize(
    "rule",
    [
        *("stage", "inline", "product-epilogue", "stream-reduce", "stream-matmul", "share-kernel"),
        *("tile", "tile-outer-axes", "share-grid", "vectorize", "vectorize-last", "block-product"),
        *("block-fold", "interleave", "pack", "read-in-place", "algebra"),
    ],
)
def test_a_disabled_rule_is_not_used(rule):
    assert all(rule not in k.rules for k in checked_layer(disable=[rule]).kernels)


def test_every_rule_of_a_kernel_is_in_a_rule_file():
    text = "".join(path.read_text() for path in PACKAGE.rglob("*.egg"))
    (kernel,) = checked_layer().kernels
    assert len(set(kernel.rules)) > 5
    assert all(f':name "{rule}"' in text for rule in kernel.rules)


def test_lanes_change_the_schedule():
    assert "8 lanes" in product(V3).schedule
    assert "4 lanes" in product(V3.replace(vector_bytes=16)).schedule
    assert "16 lanes" in product("x86-64-v4").schedule


def test_registers_change_the_schedule():
    def accumulators(target):
        rows, columns = re.search(r"(\d+) x (\d+) in registers", product(target).schedule).groups()
        return int(rows) * int(columns) // 8

    assert accumulators(V3) < 16 <= accumulators(V3.replace(registers=32))


def test_caches_change_the_schedule():
    assert product(V3.replace(l2=32 << 10)).schedule != product(V3.replace(l2=4 << 20)).schedule


def test_a_row_that_outgrows_the_cache_is_not_staged():
    expr = softmax(et.tensor("x", (64, 100_000)))
    roomy = et.optimize(expr, V3.replace(l2=8 << 20, l3=64 << 20)).explain()
    cramped = et.optimize(expr, V3.replace(l2=64 << 10, l3=128 << 10)).explain()
    assert "exp: staged for each tile" in roomy
    assert "exp: staged for each tile" not in cramped


def code_of(path):
    """Less its comments and its opening docstring, whose examples may name anything."""
    module = ast.parse(path.read_text())
    return ast.unparse(module.body[1:] if ast.get_docstring(module) else module.body)


def test_nothing_past_the_front_ends_knows_an_operator_by_name():
    users = {*PACKAGE.glob("frontends/**/*.py"), PACKAGE / "tools/check/programs.py"}  # samples
    for path in set(PACKAGE.rglob("*.py")) - users:
        assert not re.search(r"softmax|layer_?norm|attention|gelu", code_of(path), re.I), path


def test_every_module_has_a_layer():
    """`make lint` holds the layers of pyproject.toml, but only for the modules that they name."""
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    layers = [name for line in contracts["contracts"][0]["layers"] for name in line.split(" | ")]
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        if module in ("saving.__init__", "tools.__init__"):  # they lie in several layers
            assert "import" not in path.read_text()
        elif module != "__init__":
            assert any(f"{module}.".startswith(f"{layer}.") for layer in layers), module


def column_types(kind):
    hints = get_type_hints(kind)
    return [hints[field.name] for field in fields(kind) if field.name != "rule"]


def test_each_offer_has_the_columns_that_its_rule_file_declares():
    paths = (PACKAGE / "rules" / phase / "terms.egg" for phase in ("fusion", "tiling"))
    text = "".join(path.read_text() for path in paths)
    sorts = {Tensor: "Tensor", offers.Goal: "Goal", int: "i64", str: "String"}
    declared, goal = {}, None
    for word, name, columns in re.findall(r"^\((constructor|offer) (\w+) \((.*?)\)", text, re.M):
        goal = name if word == "constructor" else goal
        declared[name] = goal, columns.split()
    records = {
        name: (kind.goal_kind.term, [sorts[t] for t in column_types(kind)])
        for name, kind in (offers.GOALS | offers.OFFERS).items()
    }
    assert records == declared


def test_a_cached_program_needs_no_egglog():
    script = (
        "import sys, numpy as np, eggtile as et\n"
        "y = et.optimize(np.exp(et.tensor('x', (3, 1001))).sum(1))(x=np.zeros((3, 1001), 'f'))\n"
        "print(y[0], 'egglog' in sys.modules)"
    )
    command = [sys.executable, "-c", script]
    outputs = [subprocess.check_output(command, cwd=PACKAGE.parent, text=True) for _ in range(2)]
    assert outputs == ["1001.0 True\n", "1001.0 False\n"]
