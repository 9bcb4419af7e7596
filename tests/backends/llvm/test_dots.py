"""Products of narrow numbers are exact by every dot instruction, which price alone chooses."""

from itertools import cycle

import numpy as np
import pytest

import eggtile as et
from eggtile.backends.llvm.trial import fault
from eggtile.targets.facts import built_in_dots
from eggtile.targets.instructions import dot_instructions
from tests.backends.llvm.dots import FORMS, PAIRS, check_random_schedule, numbers, spelled_out, wide
from tests.frontends.onnx.models import model

VNNI = "x86-64-v4,+avx512vnni"
rng = np.random.default_rng(0)


def matrices(left, right, m=64, k=128, n=64):
    return et.tensor("a", (m, k), left), et.tensor("b", (k, n), right)


def takes(program, name):
    return f"by {name} instructions" in program.source("tiles")


@pytest.mark.parametrize(("seed", "form", "dtypes"), [*zip(range(99), FORMS, cycle(PAIRS))])
def test_each_form_is_exact(seed, form, dtypes):
    check_random_schedule(seed, et.Target(), form, dtypes)


@pytest.mark.parametrize(
    ("arch", "name", "width", "dtypes"),
    [("x86", "vdpbf16ps", 64, ["bfloat16"] * 2), ("arm", "usmmla", 16, ["int8", "uint8"])],
)
def test_any_host_runs_an_instruction_by_its_meaning(arch, name, width, dtypes):
    target = spelled_out(arch, name, vector_bytes=width)
    a, b = numbers(rng, (5, 27), dtypes[0]), numbers(rng, (27, 9), dtypes[1])
    x, y = matrices(*dtypes, 5, 27, 9)
    program = et.optimize(wide(x) @ wide(y), target, math="fast", force="use-dot-instruction")
    np.testing.assert_array_equal(program(a=a, b=b), wide(a) @ wide(b))
    assert takes(program, name)


@pytest.mark.parametrize("arch", ["x86", "arm"])
def test_built_in_instructions_compile_and_mean_what_they_say(arch):
    """Those that this CPU lacks are only compiled."""
    base = et.Target("x86-64-v2" if arch == "x86" else "aarch64")
    for dot in built_in_dots(base.arch):
        target = base.replace(features=[f"+{name}" for name in dot.features])
        assert fault(dot, target) == "", dot


def test_the_host_has_those_of_its_features():
    host = et.Target()
    wanted = {"avx2": "vpmaddwd", "avx512vnni": "vpdpbusd", "dotprod": "sdot", "i8mm": "smmla"}
    assert {wanted[name] for name in host.features & wanted.keys()} <= {*dot_instructions(host)}


@pytest.mark.parametrize(
    ("target", "left", "right", "name"),
    [
        (VNNI, "int8", "int8", "vpdpbusd"),  # by a change of sign
        (VNNI, "int16", "uint8", "vpdpwssd"),
        ("x86-64-v3,+avxvnni", "int8", "uint8", "vpdpbusd"),
        ("x86-64-v3", "uint8", "int8", "vpmaddwd"),
        ("x86-64-v4,+avx512bf16", "bfloat16", "bfloat16", "vdpbf16ps"),
    ],
)
def test_the_quickest_instruction_is_the_only_multiplication(target, left, right, name):
    a, b = matrices(left, right, 96, 256, 96)
    assembly = et.optimize(wide(a) @ wide(b), target, math="fast", disable="strassen").source("asm")
    rivals = ["vpdpbusd", "vpdpwssd", "vpmaddwd", "vdpbf16ps", "vfmadd"]
    assert [rival for rival in rivals if rival in assembly] == [name]


def test_floats_take_one_only_under_fast_math():
    a, b = matrices("bfloat16", "bfloat16")
    assert not takes(et.optimize(a @ b, "x86-64-v4,+avx512bf16"), "vdpbf16ps")


def test_price_and_the_rule_decide():
    product = np.matmul(*matrices("uint8", "int16"), dtype="int32")
    assert not takes(et.optimize(product, "x86-64-v3", disable="use-dot-instruction"), "vpmaddwd")
    slow = vars(dot_instructions(et.Target("x86-64-v3"))["vpmaddwd"]) | {"rate": 0.01}
    assert not takes(et.optimize(product, et.Target("x86-64-v3").replace(dots=[slow])), "vpmaddwd")


def test_weights_stay_narrow():
    w = numbers(rng, (128, 64), "int8")
    program = et.optimize(wide(et.tensor("a", (8, 128), "uint8")) @ wide(w), VNNI)
    assert takes(program, "vpdpbusd")
    assert [(t.dtype, t.size) for t in program._compilation.compiled.weights.outputs] == [
        (w.dtype, w.size)
    ]


@pytest.mark.parametrize(
    ("dtype", "widened"), [("bfloat16", "Cast<to=1>(w)"), ("int8", "DequantizeLinear(w, s)")]
)
def test_quantised_weights_of_a_float_product_stay_narrow(dtype, widened):
    x, w = numbers(rng, (2, 301), "float32"), numbers(rng, (301, 203), dtype)
    text = f"g (float[2, 301] x) => (float[2, 203] y) {{ d = {widened} y = MatMul(x, d) }}"
    program = et.optimize(et.from_onnx(model(text, w=w, s=np.array(0.5, "float32"))))
    wanted = x @ w.astype("float32") * (0.5 if dtype == "int8" else 1)
    np.testing.assert_array_equal(program(x=x)["y"], wanted)
    assert [t.dtype for t in program._compilation.compiled.weights.outputs] == [w.dtype]


def test_a_sum_in_int64_never_wraps():
    a = np.full((2, 40_000), 255, "uint8")
    for k in 300, 40_000:
        found = et.jit(lambda x: x.astype("int64") @ x.astype("int64").T)(a[:, :k])
        assert found.tolist() == [[255 * 255 * k] * 2] * 2


@pytest.mark.parametrize("form", ["plain", "one column"])
def test_a_named_depth(form):
    function, columns = FORMS[form][0], (16,) if form == "plain" else ()
    program = et.optimize(
        function(et.tensor("a", (4, "k"), "uint8"), et.tensor("b", ("k", *columns), "int8"))
    )
    for k in range(68, 72):
        a, b = numbers(rng, (4, k), "uint8"), numbers(rng, (k, *columns), "int8")
        np.testing.assert_array_equal(program(a=a, b=b), function(a, b))


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("node", "shapes"),
    [
        ("MatMulInteger", [(64, 129), (129, 32)]),
        ("ConvInteger<pads=[1, 1, 1, 1]>", [(1, 16, 8, 8), (32, 16, 3, 3)]),
    ],
)
def test_onnx_zero_points_leave_the_product(node, shapes):
    from onnx.reference import ReferenceEvaluator

    x, w = map(numbers, [rng] * 2, shapes, ["uint8"] * 2)
    text = f"g (uint8{list(x.shape)} x, uint8 z) => (int32 y) {{ y = {node}(x, w, z, v) }}"
    made, inputs = (
        model(text, w=w, v=np.full((), 131, "uint8")),
        {"x": x, "z": np.array(77, "uint8")},
    )
    made.graph.output[0].type.tensor_type.ClearField("shape")
    program = et.optimize(et.from_onnx(made), spelled_out("x86", "vpdpbusd"))
    (wanted,) = ReferenceEvaluator(made).run(None, inputs)
    np.testing.assert_array_equal(program(inputs)["y"], wanted)
    assert takes(program, "vpdpbusd")
