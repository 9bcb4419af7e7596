"""What GPU speed is judged on: parts of language models, then the workloads at a card's size.

Weights are arguments like any other, for every peer. In NumPy a product of bfloat16 arrays is
float32, so the bfloat16 cases write their casts.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

import eggtile as et
from bench import workloads
from bench.runner import TINY
from bench.suite import Shapes, Suite, Workload


@dataclass(frozen=True)
class Case:
    """A NumPy function `fn(*arguments)`, whose arguments and results all have one dtype."""

    name: str
    workload: Workload
    math: str = "reorder"

    @property
    def fn(self) -> Callable[..., Any]:
        program = self.workload.fn
        return lambda *arguments: program(np, *arguments)

    @property
    def shapes(self) -> Shapes:
        return self.workload.inputs | self.workload.weights

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.workload.dtype)

    @property
    def scales(self) -> list[float]:
        """Each argument's standard deviation. Those of weights keep activations near 1."""
        weights = self.workload.weights
        return [math.prod(s[:-1]) ** -0.5 if n in weights else 1.0 for n, s in self.shapes.items()]

    def small(self) -> "Case":
        """The same program on tiny, odd shapes."""
        return replace(self, workload=self.workload.at("small"))

    def placeholders(self) -> list[np.ndarray]:
        """Arguments of the right shapes and dtype that take no memory, to compile with."""
        return [np.broadcast_to(np.zeros((), self.dtype), s) for s in self.shapes.values()]

    def jit(self, target: str | et.Target, **options: Any) -> Any:
        return et.jit(self.fn, target=target, math=self.math, **options)

    def program(self, target: str | et.Target, **options: Any) -> et.Program:
        return self.jit(target, **options).program(*self.placeholders())


PARTS = Suite()


def _part(kind: str, inputs: str, weights: str = "", adds: str = "0", **dims: tuple[int, int]):
    """Registers a bfloat16 program. Each dimension has a small extent and a full one."""
    extents = {name: (small, full, full) for name, (small, full) in dims.items()}
    return PARTS.add(kind, inputs, weights, multiply_adds=adds, dtype="bfloat16", **extents)


def _wide(x):
    return x.astype(np.float32)


def _rms_norm(xp, x, gain):
    x = _wide(x)
    return (x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-5) * gain).astype(bfloat16)


@_part("compute", "a[m,k] b[k,n]", "", "m*k*n", m=(67, 4096), k=(88, 4096), n=(40, 4096))
def matmul_bf16(xp, a, b):
    return (a @ b).astype(bfloat16)


@_part("compute", "x[m,k]", "w[k,n] b[n]", "m*k*n", m=(29, 4096), k=(83, 768), n=(155, 3072))
def linear_gelu_bf16(xp, x, w, b):
    h = x @ w + b
    return (0.5 * h * (1 + et.erf(h * 0.5**0.5))).astype(bfloat16)


@_part("memory", "x[m,n]", m=(67, 16384), n=(203, 4096))
def softmax_bf16(xp, x):
    return workloads.softmax(xp, _wide(x)).astype(bfloat16)


@_part("memory", "x[m,n] y[m,n]", "gain[n] bias[n]", m=(53, 16384), n=(77, 4096))
def add_layer_norm_bf16(xp, x, y, gain, bias):
    return workloads.layer_norm(xp, _wide(x) + y, gain, bias).astype(bfloat16)


@_part("compute", "x[m,d]", "gain[d] w[d,d]", "m*d*d", m=(3, 16), d=(75, 4096))
def rms_linear_bf16(xp, x, gain, w):
    return (_rms_norm(xp, x, gain) @ w).astype(bfloat16)


@_part(
    "compute",
    "x[m,d]",
    "gate[d,f] up[d,f] down[f,d]",
    "3*m*d*f",
    m=(3, 16),
    d=(75, 4096),
    f=(203, 11008),
)
def swiglu_bf16(xp, x, gate, up, down):
    g = x @ gate
    return ((g / (1 + xp.exp(-g)) * (x @ up)).astype(bfloat16) @ down).astype(bfloat16)


@_part(
    "fusion",
    "q[b,h,n,d] k[b,h,n,d] v[b,h,n,d]",
    "",
    "2*b*h*n*n*d",
    b=(2, 4),
    h=(3, 16),
    n=(77, 2048),
    d=(32, 64),
)
def attention_bf16(xp, q, k, v):
    scores = q @ xp.swapaxes(k, -1, -2) / q.shape[-1] ** 0.5
    return (workloads.softmax(xp, scores).astype(bfloat16) @ v).astype(bfloat16)


# Memory-bound data is many times the size of any L2, and products have work for every SM.
FULL_EXTENTS = {
    "bias_gelu": {"m": 20480},
    "softmax": {"m": 65536},
    "add_layer_norm": {"m": 65536},
    "adam_step": {"n": 2**25},
    "haversine": {"n": 2**24},
    "standardize_columns": {"m": 262144},
    "add_transposed": {"m": 8192, "n": 8192},
    "harris_corners": {"h": 6144, "w": 10240},
    "nbody": {"n": 16384},
    "nearest_centre": {"n": 1000000},
    "attention": {"h": 32, "n": 2048},
    "matmul": {"m": 3072, "k": 3072, "n": 3072},
    "matmul_odd": {"m": 2803, "k": 2093, "n": 3989},
    "linear_gelu": {"m": 8192},
    "swiglu_decode": {"d": 4096, "f": 11008},
    "conv_relu": {"n": 128},
    "low_rank_update": {"m": 256, "d": 8192},
    "linear_attention": {"n": 32768},
    "encoder_layer": {"n": 4096},
}


def _scaled(name: str, **extents: int) -> Workload:
    workload = workloads.WORKLOADS[name]
    dims = {dim: (workload.dims[dim][0], n, n) for dim, n in extents.items()}
    return replace(workload, dims=workload.dims | dims)


_ATTENTION = PARTS["attention_bf16"]
CASES = {
    case.name: case
    for case in (
        *(Case(name, workload) for name, workload in PARTS.items()),
        Case("attention_bf16_fast", _ATTENTION, math="fast"),
        Case("attention_f16", replace(_ATTENTION, fn=workloads.attention, dtype="float16")),
        Case("matmul_f32", _scaled("matmul", m=4096, k=4096, n=4096)),
        *(Case(name, _scaled(name, **FULL_EXTENTS[name])) for name in workloads.WORKLOADS),
    )
}

FUSED_ATTENTION = ("attention_f16", "attention_bf16", "attention_bf16_fast")
"""The cases that FlashAttention and cuDNN can run."""

LAUNCH = Case("launch", TINY["tiny_call"])
"""So little work that a call's time is all overhead."""
