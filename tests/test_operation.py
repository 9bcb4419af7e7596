"""A user's own kernels."""

import numpy as np
import pytest

import eggtile as et
from examples import own_product
from examples.own_product import RULES, row_product
from tests.runtime.cuda.conftest import gpu  # noqa: F401

rng = np.random.default_rng(0)
X, W = (rng.integers(-3, 4, s).astype("float32") for s in ((9, 20), (20, 32)))
BIAS, SCALE = np.arange(32, dtype="float32"), np.arange(9, dtype="float16")[:, None]

FOLLOWERS = {
    "nothing": (lambda y: y, 1),
    "a bias": (lambda y: np.maximum(y + BIAS, 0), 1),
    "a cast": (lambda y: (y * SCALE).astype("float16"), 1),
    "a test": (lambda y: y * y > 9, 1),
    "two results": (lambda y: (y + 1, np.abs(y) * 2), 1),
    "a transpose": (lambda y: y.T + 1, 2),
    "a reduction": (lambda y: (y * 2).sum(1), 2),
    "another product": (lambda y: np.abs(y) @ W.T[:, :16].copy(), 2),
}


def agree(got, want):
    for g, w in zip(*(x if isinstance(x, tuple) else (x,) for x in (got, want)), strict=True):
        np.testing.assert_array_equal(g, w, strict=True)


def check_follower(name, target):
    follow, count = FOLLOWERS[name]
    options = {"rules": RULES, "operations": row_product, "force": "row-product"}
    compiled = et.jit(lambda x, w: follow(x @ w), target=target, math="exact", **options)
    agree(compiled(X, W), follow(X @ W))
    kernels = compiled.program(X, W).kernels
    assert "RowProduct" in kernels[0].operations
    assert len(kernels) == count


@pytest.mark.parametrize("name", FOLLOWERS)
def test_one_rule_gives_a_product_any_epilogue(name):
    check_follower(name, "host")


@pytest.mark.sampled(1)
@pytest.mark.parametrize("name", ["nothing", "a cast", "two results"])
def test_the_same_on_a_gpu(gpu, name):  # noqa: F811
    check_follower(name, "cuda" if gpu else "cuda-sm80")


def test_the_example_runs(capsys):
    own_product.main()
    assert "1 kernel" in capsys.readouterr().out


def sum_and_difference(cost=0.0, body=None):
    def llvm(call):
        return call.kernel(
            body
            or f"""
            %a.at = getelementptr double, ptr %input0, i64 %task
            %b.at = getelementptr double, ptr %input1, i64 %task
            %a = load double, ptr %a.at
            %b = load double, ptr %b.at
            %sum = fadd double %a, %b
            %difference = fsub double %a, %b
            %to = getelementptr double, ptr %output0, i64 %task
            store double %sum, ptr %to
            {call.store(["%task"], "%difference", output=1)}
            ret void""",
            tasks=call.inputs[0].shape[0],
        )

    return et.Operation("Butterfly", lambda a, b: (a + b, a - b), cost=lambda a, b: cost, llvm=llvm)


@pytest.fixture
def butterfly(tmp_path):
    path = tmp_path / "butterfly.egg"
    path.write_text(
        """
        (rewrite (Add a b) (Butterfly a b) :when ((same-shape a b)) :name "sum" :ruleset exact)
        (rewrite (Subtract a b) (Output 1 (Butterfly a b)) :when ((same-shape a b))
          :name "difference" :ruleset exact)
        """
    )
    return path


A, B = rng.standard_normal((2, 50))


@pytest.mark.parametrize(
    "fn",
    [lambda a, b: (a + b) * (a - b), lambda a, b: (a - b, a + b), lambda a, b: a[::-1] - b * b],
)
def test_several_results_come_from_one_call(butterfly, fn):
    compiled = et.jit(fn, rules=butterfly, operations=[sum_and_difference()])
    agree(compiled(A, B), fn(A, B))
    assert sum("Butterfly" in k.operations for k in compiled.program(A, B).kernels) == 1


@pytest.mark.parametrize(("cost", "target"), [(1.0, "host"), (0.0, "cuda-sm90")])
def test_an_operation_that_is_slow_or_has_no_code_loses(butterfly, cost, target):
    options = {"rules": butterfly, "operations": sum_and_difference(cost), "target": target}
    assert "Butterfly" not in et.jit(np.add, **options).program(A, B).explain()


def test_bad_code_is_an_error_that_names_the_operation(butterfly):
    with pytest.raises(et.Error, match=r"(?s)code of Butterfly.*%nowhere"):
        et.jit(np.add, rules=butterfly, operations=sum_and_difference(body="ret ptr %nowhere"))(
            A, B
        )


def test_new_code_is_never_served_from_the_cache(butterfly):
    zeros = (
        "%to = getelementptr double, ptr %output0, i64 %task\nstore double 0.0, ptr %to\nret void"
    )
    for operation, want in ((sum_and_difference(), A + B), (sum_and_difference(body=zeros), 0 * A)):
        np.testing.assert_array_equal(
            et.jit(np.add, rules=butterfly, operations=operation)(A, B), want
        )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"name": "my gemm"}, "a word like"),
        ({"numpy": lambda *xs: xs[0]}, "name its inputs"),
        ({"llvm": None}, "needs code"),
        ({"cost": 3}, "must be functions"),
    ],
)
def test_a_mistaken_operation_is_refused(arguments, words):
    good = {
        "name": "Mine",
        "numpy": np.add,
        "cost": seconds_of_nothing,
        "llvm": own_product.for_cpu,
    }
    with pytest.raises(et.Error, match=words):
        et.Operation(**good | arguments)


def seconds_of_nothing(a, b):
    return 0


def test_an_own_kernel_has_no_tile_to_pin():
    x, w = et.tensor("x", X.shape), et.tensor("w", W.shape)
    options = {"rules": RULES, "operations": row_product, "force": "row-product"}
    with pytest.raises(et.Error, match="kernel 1 is your own"):
        et.optimize(x @ w, schedule={1: {"tile": (9, 32)}}, **options)


def scale_llvm(call):
    shape = call.inputs[0].shape
    body = f"""
        %at = getelementptr float, ptr %input0, i64 %task
        %x = load float, ptr %at
        %c = load float, ptr %input1
        %product = fmul float %x, %c
        {call.store(["%task"] * len(shape), "%product")}
        ret void"""
    return call.kernel(body, tasks=shape[0] if shape else 1)


def scale_cuda(call):
    shape = call.inputs[0].shape
    store = call.store(["blockIdx.x"] * len(shape), "input0[blockIdx.x] * input1[0]")
    return call.kernel(store, tasks=shape[0] if shape else 1)


SCALED = {
    "a sum": lambda x: x.sum() * 3 + 1,
    "a broadcast": lambda x: np.broadcast_to(x[2], (5,)) * 3,
    "views": lambda x: x[::-2] * x[3],
    "another result": lambda x: (x + 1, (x + 1) * 3),
    "itself": lambda x: (x * 3 + 1) * 5 - x,
}


def check_scaled(fn, target, folder, force):
    (rules := folder / "scale.egg").write_text("""
    (rewrite (Elementwise f (Multiply x c)) (Scale f x c)
      :when ((= (ndim c) 0) (= (ndim x) 1)) :name "scale" :ruleset exact)
    (rewrite (Elementwise f (Multiply x c)) (Scale f x c)
      :when ((= (ndim c) 0) (= (ndim x) 0)) :name "scale-scalar" :ruleset exact)""")
    scale = et.Operation(
        "Scale", np.multiply, cost=lambda x, c: 0, llvm=scale_llvm, cuda=scale_cuda
    )
    compiled = et.jit(fn, target=target, rules=rules, operations=scale, force=force)
    x = np.arange(7, dtype="float32")
    agree(compiled(x), fn(x))
    assert any("Scale" in kernel.operations for kernel in compiled.program(x).kernels)


@pytest.mark.parametrize("name", SCALED)
def test_an_operand_is_written_before_the_kernel_that_reads_it(name, tmp_path):
    force = "scale-scalar" if name == "a sum" else "scale"
    check_scaled(SCALED[name], "host", tmp_path, force=force)


@pytest.mark.parametrize("name", ["views", "another result"])
def test_and_on_a_gpu(gpu, name, tmp_path):  # noqa: F811
    check_scaled(SCALED[name], "cuda" if gpu else "cuda-sm80", tmp_path, force="scale")


@pytest.mark.parametrize("wrong", [{"cost": lambda x: 0}, {"llvm": lambda: 0}])
def test_a_function_with_the_wrong_parameters_is_refused_at_once(wrong):
    with pytest.raises(et.Error, match=f"Scale: `{next(iter(wrong))}` must take"):
        et.Operation("Scale", np.multiply, **{"cost": lambda x, c: 0, "llvm": scale_llvm} | wrong)


def test_an_epilogue_pays_only_for_the_part_of_an_operand_that_it_reads():
    x, w, z = et.tensor("x", X.shape), et.tensor("w", W.shape), et.tensor("z", (50_000, 32))
    program = et.optimize(x @ w + z[-1], rules=RULES, operations=row_product, force="row-product")
    assert [kernel.operations for kernel in program.kernels] == [("RowProduct", "add")]
