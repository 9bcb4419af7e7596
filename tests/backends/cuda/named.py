"""Programs with named dimensions under random bounds and schedules, run in the emulator."""

import math
import random

import numpy as np
from ml_dtypes import bfloat16

import eggtile as et
from eggtile.backends.cuda import module as cuda
from eggtile.compilation import compiler_for
from eggtile.frontends import trace_expression
from eggtile.ir import dims
from eggtile.ir.interpret import evaluate
from eggtile.ir.sized import Assumptions
from eggtile.options import Options
from tests.backends.cuda import emulator
from tests.backends.cuda.schedules import endings, favouring, odd_gpu, product_options
from tests.schedules import plan_for

SIZES = (0, 1, 2, 7, 33, 64, 130)


class Emulation:
    """One variant of a function whose arguments have these shapes and dtypes."""

    def __init__(self, fn, types, sizes, options, noise=None):
        tensors = [et.tensor(f"x{n}", *each) for n, each in enumerate(types)]
        self.traced = traced = trace_expression(fn(*tensors))
        self.plan = plan_for(traced, options, noise, sizes)
        module = compiler_for(options).lower(self.plan, verify=True)
        self.executable = cuda.write(module)
        self.weights = [np.array(evaluate([b.recipe], {})[0]) for b in module.weights]
        self.emulated = emulator.Emulated(self.executable.source)

    def admits(self, sizes):
        return all(dims.evaluate(need.margin, sizes) >= 0 for need in self.traced.requirements)

    def __call__(self, sizes, *args):
        graph, outputs = self.traced.graph, []
        for t in graph.outputs:
            shape = [max(0, dims.evaluate(n, sizes)) for n in t.shape]
            poison = np.full(math.prod(shape) * t.dtype.itemsize, 0xFF, "uint8")
            outputs.append(poison.view(t.dtype).reshape(shape))
        inputs = [np.array(args[int(t.op.name[1:])]) for t in graph.inputs]
        emulator.run(self.executable.at(sizes), [*inputs, *outputs, *self.weights], self.emulated)
        return outputs[: len(self.traced.names)]


def check(seed, fn, types, options, draw, tolerance=0):
    rng, data = random.Random(seed), np.random.default_rng(seed)
    names = sorted({n for shape, _ in types for n in shape if isinstance(n, str)})
    tops = {name: rng.choice([7, 64, 130, math.inf, math.inf]) for name in names}
    typical = {name: min(top, rng.choice([4, 48, 128, 1024])) for name, top in tops.items()}
    sizes = Assumptions(typical, {name: (0, top) for name, top in tops.items()})
    emulation = Emulation(fn, types, sizes, options, seed if seed % 4 else None)
    tried = [dict.fromkeys(names, 33) | {name: 0} for name in names]
    tried += [{name: rng.choice(SIZES[1:]) for name in names} for _ in range(4)]
    for wanted in tried:
        at = {name: min(n, 3 if name == "h" else tops[name]) for name, n in wanted.items()}
        if not emulation.admits(at):
            continue
        args = [draw(data, [at.get(n, n) for n in shape]).astype(dtype) for shape, dtype in types]
        wanted = fn(*(x.astype(float) if tolerance else x for x in args))
        wanted = wanted if isinstance(wanted, tuple) else (wanted,)
        for got, want in zip(emulation(at, *args), wanted, strict=True):
            assert got.shape == want.shape
            np.testing.assert_allclose(
                got.astype(float), want.astype(float), tolerance, tolerance, err_msg=str(at)
            )
    return emulation


def _small(data, shape):
    return data.integers(-1, 2, shape)


def _normal(data, shape):
    return data.standard_normal(shape)


def check_product(seed):
    pick = random.Random(-seed).choice
    dtype = pick(["float16", "float16", bfloat16, "float32", "int32"])
    m, k, n = (pick([name, name, pick([64, 72, 128]), pick([7, 64, 128])]) for name in "mkn")
    m = "m" if all(isinstance(size, int) for size in (m, k, n)) else m
    stack = pick([(), (), (2,), ("h",)])

    def operand(*shape):
        *stack, rows, columns = shape
        return pick(
            [
                *[(shape, lambda x: x)] * 3,
                *[((*stack, columns, rows), lambda x: x.swapaxes(-1, -2))] * 3,
                (shape, lambda x: x[..., ::-1, :]),
                (shape, lambda x: np.maximum(x, x.dtype.type(0))),
            ]
        )

    (a, left), (b, right) = operand(*stack, m, k), operand(*pick([(), stack]), k, n)
    ending, options = pick(endings(dtype)), product_options(seed)
    types = [(shape, dtype) for shape in (a, b, (n, 16))]

    def fn(a, b, c):
        return ending(left(a) @ right(b), c)

    return check(seed, fn, types, options, _small)


def check_attention(seed):
    pick = random.Random(-seed).choice
    dtype = pick(["float16", "float16", bfloat16, "float32"])
    heads, rows, keys = pick([1, 2, "h"]), pick(["s", "r", 64]), "s"
    depth, masked = pick([24, 64, 64]), pick([False, True])

    def fn(q, k, v):
        scores = q @ k.swapaxes(-1, -2) * depth**-0.5
        if masked:
            seen = np.arange(q.shape[1], like=q)[:, None] >= np.arange(k.shape[1], like=q)
            scores = np.where(seen, scores, -np.inf)
        e = np.exp(scores - scores.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True) @ v

    options = odd_gpu(seed)
    if seed % 5 < 3:
        options = Options(favouring("wgmma" if seed % 5 else "mma"))
    types = [((heads, n, depth), dtype) for n in (rows, keys, keys)]
    return check(seed, fn, types, options, _normal, 2e-2 if dtype == "float16" else 2e-5)


_ROWS = (
    lambda x, y: x.sum(-1) + y.sum(-1),
    lambda x, y: (x * y).sum(0),
    lambda x, y: (x * y).sum(),
    lambda x, y: x - (x * y).sum(-1, keepdims=True),
    lambda x, y: (x - y.max(0)).sum(-1),
    lambda x, y: np.cumsum(x, -1) + y,
    lambda x, y: np.cumsum(x * y, 0),
    lambda x, y: np.cumsum(x, -1)[:, ::-1].sum(0),
    lambda x, y: x.T + y.T[::-1],
    lambda x, y: (x.T.reshape(-1) + y.reshape(-1))[::-1],
    lambda x, y: np.concatenate([x, y * 2], -1).sum(0),
    lambda x, y: np.concatenate([x.T.reshape(-1), y.sum(0)]),
    lambda x, y: (x[1:] - x[:-1] + y[1:]).sum(-1),
    lambda x, y: x[:, ::2] * np.arange(x.shape[0], like=x)[:, None].astype(x.dtype),
    lambda x, y: (x[:, None] * y).sum(-1),
    lambda x, y: x.argmax(-1) + y.shape[1],
    lambda x, y: x.T[y.argmax(-1)],
)


def check_rows(seed):
    pick = random.Random(-seed).choice
    shape = pick([("m", "n"), ("m", "n"), ("m", 64), (5, "n"), ("n", "n")])
    types = [(shape, pick(["float32", "int32", "float64"]))] * 2
    return check(seed, _ROWS[seed % len(_ROWS)], types, odd_gpu(seed), _small)
