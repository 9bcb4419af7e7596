"""Files that earlier releases saved, and what each must compute. Never change or remove one.

To add one, add it to `SAMPLES` and run `python -m tests.saved`, which writes what is missing.
Each name starts with the version of the format.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

import eggtile as et
from examples.own_product import row_product

FOLDER = Path(__file__).parent
PICKLE = FOLDER / "1-objects.pickle"

W = (np.arange(6 * 20, dtype="float32").reshape(6, 20) % 7 - 3) / 8
TABLE = np.arange(15).reshape(5, 3).astype(bfloat16)
X = np.arange(24, dtype="float32").reshape(4, 6) / 8

OF_FLOATS = """
    add multiply absolute subtract negative maximum minimum sign fmax fmin copysign floor ceil trunc
    rint equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit divide
    sqrt floor_divide remainder fmod power exp exp2 expm1 log log2 log10 log1p tanh sin cos tan sinh
    cosh arcsin arccos arctan arctan2 arcsinh arctanh cbrt hypot logaddexp logaddexp2
"""
OF_INTEGERS = "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift"
DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float64"
FOLDS = (np.add, np.multiply, np.maximum, np.minimum)

MODEL = """<ir_version: 10, opset_import: ["": 18]>
    lookup (int64[batch, sequence] ids, float[3] unused) => (float[batch, 20] pooled) {
        rows = Gather(X, ids)
        wide = MatMul(rows, W)
        pooled = ReduceMax<keepdims = 0>(wide, one)
    }
"""


def layer(x):
    return np.log(np.exp(np.maximum(x @ W + W[0], 0)))


def product(x):
    return x @ W[:, :16]


def arrangements(x, i):
    joined = np.concatenate([x[::-1, 1:4], np.pad(x, 1)[:, :3]]).T.reshape(-1)
    joined[1::4] = 3
    return {
        "é": np.cumsum(joined * np.float32(-0.5)) + np.arange(30, dtype="int32"),
        "rows": np.take(x[:, :3].astype(bfloat16) + TABLE[:4], i, axis=0).astype("float32"),
        "any": (x @ W).max(1) > 0.5,
    }


def functions(x, y, i, j):
    def applied(names, *args):
        return {name: (f := getattr(np, name))(*args[: f.nin]) for name in names.split()}

    erf = np.vectorize(math.erf, [x.dtype]) if isinstance(x, np.ndarray) else et.erf
    return {
        **applied(OF_FLOATS, x, y),
        **applied(OF_INTEGERS, i, j),
        **{"arccosh": np.arccosh(x + 1), "erf": erf(x), "where": np.where(x < y, x, y)},
        **{name: (x * 9).astype(name) for name in DTYPES.split()},
        **{f"reduce {f.__name__}": f.reduce(x) for f in FOLDS},
        **{f"accumulate {f.__name__}": f.accumulate(x) for f in FOLDS},
    }


def scatters(x, i):
    y = x.copy()
    for n, fold in enumerate(FOLDS):
        fold.at(y, i[n % 2 :][:2], x[n : n + 1] + 0.5)
    y[:, i] = 7
    return (y,)


def varying(x):
    return (x @ W).mean(0), x.max(0), x[1:].reshape(-1), x[::2], np.arange(x.shape[0], like=x)


def loops(x, picks, count):
    """A count and indices from data, a sum to a counter, a stencil, a condition and a branch."""

    def pick(i, out):
        row = et.branch(picks[i] != 9, lambda: x[picks[i]], lambda: W[0, :6] * i)
        out[i] = et.loop(i + 1, lambda j, total: total + row / (j + 1.0), row)
        return out

    picked = et.loop(3, pick, np.zeros((3, 6), "float32"))
    spread = et.loop(count, lambda i, y: (y + y[::-1, ::-1] / 2) / 2 + 1, x)
    return picked, et.loop_while(lambda y: y.sum() > 4, lambda y: y / 2, spread)


def loops_of(rows):
    x = et.tensor("x", (rows, 6))
    return loops(x, et.tensor("picks", (3,), "int64"), et.tensor("count", (), "int64"))


def waves(z, x):
    return z * np.exp(1j * x), abs(z)


def steps(x):
    """Library steps in a loop, one that writes, and one whose size the data decides."""
    y = et.loop(3, lambda _, y: np.fft.irfft(np.fft.rfft(y + 1) / 2, n=6), x) * 2
    y.sort(axis=0)
    return y, np.unique(x.round()) + 1, np.quantile(x, [0.25, 0.5], method="lower")


def lookup(ids, unused):
    return {"pooled": (X[ids] @ W).max(1)}


def imported():
    from tests.frontends.onnx.models import onnx

    model = onnx.parser.parse_model(MODEL)
    for name, value in {"X": X, "W": W, "one": np.array([1])}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return et.from_onnx(model)


def objects():
    """What `PICKLE` holds."""
    return {
        "program": et.optimize(layer(et.tensor("x", X.shape))),
        "function": et.jit(layer, dims={"x": ("n", ...)}, rules="own.egg", math="fast"),
        "target": et.Target("aarch64-macos,cores=3"),
        "operation": row_product,
    }


class Sample(NamedTuple):
    function: Callable
    inputs: dict
    options: dict
    expression: Callable | None = None  # unless it is the function, of tensors like the inputs


OLD_X86 = {"target": "x86-64-v2"}  # which any x86-64 can run, so that the saved code is tested too
EVERY_OPTION = {
    "target": "x86-64-v3,cores=3",
    "rules": "own.egg",
    "force": "undo",
    "disable": "pack",
    "math": "fast",
    "threads": 2,
    "node_limit": 10**6,
    "time_limit": math.inf,
    "memory_limit": 2**32,
    "schedule": {1: {"tile": (4, 20)}},
}
OWN = {"rules": "row_product.egg", "operations": row_product, "force": "row-product"}
SAMPLES = {
    "1-layer": Sample(layer, {"x": X}, EVERY_OPTION),
    "1-gpu": Sample(layer, {"x": X}, {"target": "cuda-sm80"}),
    "1-own": Sample(product, {"x": X}, OLD_X86 | OWN),
    "1-arrangements": Sample(
        arrangements, {"x": X, "i": np.array([3, -1])}, OLD_X86 | {"math": "exact"}
    ),
    "1-functions": Sample(
        functions,
        {
            "x": np.float32([0.6, 0.2, 0.75, 0.5]),
            "y": np.float32([0.25, 0.9, -1.5, 0.5]),
            "i": np.int32([6, -7, 100, 0]),
            "j": np.int32([3, 1, 4, 2]),
        },
        OLD_X86,
    ),
    "1-scatters": Sample(scatters, {"x": X, "i": np.array([3, 0, -1])}, OLD_X86),
    "1-dimensions": Sample(varying, {"x": X}, OLD_X86, lambda: varying(et.tensor("x", ("n", 6)))),
    "1-onnx": Sample(
        lookup, {"ids": np.array([[0, 3, 1], [2, -1, 2]]), "unused": X[0, :3]}, OLD_X86, imported
    ),
    "1-trusted": Sample(layer, {"x": X}, OLD_X86 | {"trust_rules": True}),
    "3-complex": Sample(waves, {"z": X + 1j * X[::-1], "x": X}, OLD_X86),
    "2-steps": Sample(steps, {"x": X}, OLD_X86),
    "2-loops": Sample(
        loops,
        {"x": X, "picks": np.array([3, 9, -2]), "count": np.array(5)},
        OLD_X86 | {"trust_rules": True},
    ),
}
