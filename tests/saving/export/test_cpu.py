"""C callers get NumPy's answers, natively and under emulation."""

import re
import runpy

import ml_dtypes
import numpy as np
import pytest

import eggtile as et
from tests import ROOT
from tests.saving.export.callers import (
    MACHINES,
    MANUAL,
    STRICT,
    Binary,
    require,
    run,
    tensors,
)

rng = np.random.default_rng(0)
W, V = (rng.standard_normal(shape).astype("float32") / 8 for shape in ((96, 80), (80, 24)))
X = rng.standard_normal((300, 96)).astype("float32")
TABLE = rng.standard_normal((10, 3))
MIXED = {
    "h": rng.standard_normal(7).astype("float16"),
    "b": rng.standard_normal(7).astype(ml_dtypes.bfloat16),
    "n": np.arange(-3, 4) * 10**11,
    "scale": np.array(3, "uint8"),
    "nothing": np.zeros((0, 2), "float32"),
}


def network(x):
    hidden = np.tanh(x @ W)
    return hidden @ V, (hidden - hidden.mean(0)).max(1)


def lookup(rows, column):
    table = np.asarray(TABLE, like=rows)
    return table[rows], table[0][column]


def mixed(h, b, n, scale, nothing):
    return -h, -b, n // scale, h > 0, nothing + 1


@pytest.fixture(scope="module", params=MACHINES)
def binary(request, tmp_path_factory):
    require(*MACHINES[request.param])
    expressions = {
        "network": network(*tensors(x=X)),
        "lookup": lookup(et.tensor("rows", (4,), "int32"), et.tensor("column", (), "int64")),
        "mixed": mixed(*tensors(**MIXED)),
    }
    programs = {name: et.optimize(e, request.param, threads=3) for name, e in expressions.items()}
    return Binary(tmp_path_factory.mktemp("export"), request.param, programs)


def test_weights_and_several_results(binary):
    reply = binary("network", X)
    assert (reply.status, reply.message) == (0, "success")
    for got, want in zip(reply.results, network(X), strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5, strict=True)


def test_threads_give_the_same_bits(binary):
    alone, threads, backwards = (
        binary("network", X, parallel=way) for way in ("serial", "threads", "backwards")
    )
    assert backwards.shared > 0 == alone.shared
    for reply in (threads, backwards):
        assert [*map(bytes, reply.results)] == [*map(bytes, alone.results)]


def test_every_kind_of_tensor(binary):
    results = binary("mixed", *MIXED.values()).results
    for got, want in zip(results, mixed(**MIXED), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_each_failed_check_has_its_status(binary):
    rows, column = np.array([9, -10, 3, 3], "int32"), np.array(-1)
    found, scalar = binary("lookup", rows, column).results
    np.testing.assert_array_equal(found, TABLE[rows])
    assert scalar == TABLE[0, -1]
    first, second = binary("lookup", rows + 1, column), binary("lookup", rows, np.array(2**40))
    assert {first.status, second.status} == {1, 2}
    assert re.fullmatch(r"test_cpu.py:\d+: index .* out of bounds .* size 10", first.message)
    assert second.message.endswith("size 3")


@pytest.mark.parametrize(
    ("fault", "status"), [("askew", -2), ("no weights", -2), ("no result", -2), ("short", -3)]
)
def test_bad_memory_is_refused(binary, fault, status):
    assert binary("network", X, fault=fault).status == status


def test_the_weights_of_another_export_are_refused(binary):
    reply = binary("lookup", np.zeros(4, "int32"), np.array(0), fault="network.weights")
    assert (reply.status, reply.message) == (-4, "the weights are those of another export")


def test_the_manuals_caller_as_c_and_as_cxx(tmp_path):
    require("gcc", "g++")
    w = np.arange(12, dtype="float32").reshape(4, 3)
    et.optimize({"y": np.maximum(et.tensor("x", (2, 4)) @ w, 0)}).export(tmp_path)
    for compiler, file in (("gcc", "main.c"), ("g++", "main.cpp")):
        (tmp_path / file).write_text(MANUAL[0])
        run(compiler, *STRICT, file, "model.o", folder=tmp_path)
        assert run("./a.out", folder=tmp_path) == b"success: 1 22\n"
    run("gcc", "-shared", "-Wl,-z,text,-z,defs", "model.o", "-o", "model.so", folder=tmp_path)


def test_a_kernel_of_ones_own(tmp_path):
    example = runpy.run_path(str(ROOT / "examples" / "own_product.py"))
    options = {"rules": example["RULES"], "operations": example["row_product"], "threads": 2}
    x, w = X[:32, :64].copy(), W[:64, :64]
    program = et.optimize(tensors(x=x)[0] @ w + 1, force="row-product", **options)
    reply = Binary(tmp_path, "host", {"own": program})("own", x, parallel="backwards")
    assert reply.shared == 1
    np.testing.assert_allclose(reply.results[0], x @ w + 1, atol=1e-5)


def test_names_stay_text(tmp_path):
    names = [
        'a"b',
        "*/ #error\n",
        "/* ??/",
        "back\\",
        "café",
        "cafe",
        "CAFE",
        "int",
        "日本",
        "\u202e\0",
    ]
    x = np.arange(3, dtype="int32")
    inputs = [et.tensor(name, (3,), "int32") for name in names]
    scope = {"np": np, "table": x, "i": inputs[0]}
    exec(compile("y = np.asarray(table, like=i)[i]", '"é??)*\\%s\n.py', "exec"), scope)
    results = dict(
        zip(names, [scope["y"], *(t + n for n, t in enumerate(inputs[1:]))], strict=True)
    )
    target = et.Target().replace(name="*/ ??/\n#error")
    binary = Binary(tmp_path, "host", {"odd": et.optimize(results, target)})
    given = [x] * len(names)
    assert [y[0] for y in binary("odd", *given).results] == [0, *range(len(names) - 1)]
    assert binary("odd", x + 1, *given[1:]).message.startswith('"é??)*\\%s\n.py:1: index')
    header = (tmp_path / "odd.h").read_text("utf-8")
    assert re.search(r'in_cafe +"café" +int32\[3\]', header)
    assert re.search(r'in_CAFE_6 +"CAFE"', header)
    require("g++")
    run("g++", "-std=c++11", *STRICT, "-fsyntax-only", "-xc++", "odd.h", folder=tmp_path)
