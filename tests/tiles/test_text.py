"""The text of a tile program says all that it computes: run as Python, it gives the results."""

import ast
import math

import numpy as np
import pytest

import eggtile as et

TARGETS = ["x86-64-v3", "cuda-sm90"]
rng = np.random.default_rng(0)


class Allocate(ast.NodeTransformer):
    def visit_AnnAssign(self, node):
        """`a: float32[8]` makes the buffer, unless it is an input."""
        name, dtype, size = node.target.id, node.annotation.value.id, node.annotation.slice
        return ast.parse(f"{name} = allocate('{name}', '{dtype}', {ast.unparse(size)})").body[0]


def run(text, arrays, **names):
    """The first output, flat. `names` has the dimensions and the custom ops."""
    given = {f"input{n}": x.ravel() for n, x in enumerate(arrays)}

    def allocate(name, dtype, size):
        return given[name] if name in given else np.full(size, 77, dtype)

    scope = {name: x for name, x in vars(np).items() if name not in ("min", "max")}
    scope |= {"parallel": range, "ceil": math.ceil, "prefetch": lambda buffer, offset: None}
    scope |= {"allocate": allocate, "exp_nonpositive": np.exp, **names}
    tree = Allocate().visit(ast.parse(text))
    exec(ast.unparse(tree), scope)
    for function in tree.body:
        if isinstance(function, ast.FunctionDef):
            with np.errstate(over="ignore"):
                scope[function.name](*(scope[parameter.arg] for parameter in function.args.args))
    return scope["output0"]


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def scatter(base, values):
    base = base.copy()
    np.add.at(base, (values[:, 0] * 5).astype("int64"), values)
    return base


PROGRAMS = {
    "softmax": (softmax, [(7, 50)]),
    "product": (np.matmul, [(9, 20), (20, 35)]),
    "stencil": (lambda x: np.pad(x[2:] - (x[:-2] - x[1:-1, ::-1]), 1), [(9, 11)]),
    "scatter": (scatter, [(5, 3), (12, 3)]),
    "scan": (lambda x: np.cumsum(x.T.reshape(4, 15), 1), [(6, 10)]),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_text_computes_the_results(name, target):
    fn, shapes = PROGRAMS[name]
    arrays = [rng.random(shape, "float32") for shape in shapes]
    program = et.optimize(fn(*(et.tensor(f"x{n}", s) for n, s in enumerate(shapes))), target)
    got = run(program.source("tiles"), arrays)
    np.testing.assert_allclose(got, fn(*arrays).ravel(), rtol=1e-5)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("target", TARGETS)
def test_dimensions_may_have_the_names_of_loops(target):
    def fn(x):
        return softmax(np.pad(x, 1)).sum(0)

    x = rng.random((2, 4200), "float32")
    text = et.optimize(fn(et.tensor("x", ("i0", "block"))), target).source("tiles")
    assert "input x, of shape (i0, block)" in text
    np.testing.assert_allclose(run(text, [x], i0=2, block=4200), fn(x), rtol=1e-4)


@pytest.mark.parametrize("target", TARGETS)
def test_a_custom_op_is_a_call_and_its_epilogue(target, tmp_path):
    def code(call):
        return call.kernel("ret void" if target.startswith("x86") else "")

    cube = et.Operation("Cube", lambda x: x * x * x, cost=lambda x: 0, llvm=code, cuda=code)
    rules = tmp_path / "cube.egg"
    rules.write_text(
        "(rewrite (Elementwise f (Multiply (Multiply x x) x)) (Cube f x)"
        ' :name "cube" :ruleset exact)'
    )
    x, values = et.tensor("x", (10,)), rng.random(10, "float32")
    program = et.optimize(x * x * x + 1, target, rules=rules, operations=cube, force="cube")
    text = program.source("tiles")
    assert "result0 = Cube(input0)" in text
    np.testing.assert_allclose(run(text, [values], Cube=lambda x: x**3), values**3 + 1, rtol=1e-6)


def test_a_name_stays_within_its_comment():
    text = et.optimize(et.tensor("x\nraise\x1b", (4,)) + 1).source("tiles")
    assert r"input0: float32[4]  # input x\nraise\x1b, of shape (4,)" in text.splitlines()


def test_the_form_of_a_sum():
    text = et.optimize(et.tensor("x", (1000,)).sum(), "x86-64-v3", threads=1).source("tiles")
    code = [line.partition("  #")[0] for line in text.splitlines() if line.strip()[:1] != "#"]
    assert code == [
        "input0: float32[1000]",
        "output0: float32[1]",
        "",
        "def kernel1(input0, output0):",
        "    folded = 0.0",
        "    for r0 in range(1000):",
        "        folded += input0[r0]",
        "    output0[0] = folded",
    ]


def test_a_step_that_a_call_works_out_has_a_name():
    a, b = rng.random((2, 37, 37), "float32")
    product = et.tensor("a", ("n", 37)) @ et.tensor("b", b.shape)
    text = et.optimize(product, "x86-64-v3", threads=2).source("tiles")
    assert "37*tile2_step*tile2" in text
    np.testing.assert_allclose(run(text, [a, b], n=37), (a @ b).ravel(), rtol=1e-5)
