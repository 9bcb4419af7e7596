"""Programs for a GPU under random legal schedules, and programs that reach the tensor cores."""

import random
from functools import partial

import numpy as np
from ml_dtypes import bfloat16

from eggtile import Target
from eggtile.options import Options
from fuzz.numpy.generator import assert_matches, random_program
from tests.programs import run
from tests.schedules import compiled, interpreted, plan_for


def odd_gpu(seed, math="reorder", name=None):
    """A card with few cores and free launches, so that small programs get every schedule."""
    pick = random.Random(seed).choice
    target = Target(name or pick(["cuda-sm80", "cuda-sm90", "cuda-sm90"]))
    target = target.replace(
        cores=pick([1, 4, 132]),
        l2=pick([1024, 1 << 18]),
        rates={"launch": pick([1, 4000]), "fma": pick([4, 0.01, 0.01])},
        gpu={"mma": pick([1000, 10]), "wait": pick([700, 20_000])},
    )
    chances = {"tensor-copy": 3, "split-among-blocks": 2, "copy-ahead": 8, "stream-matmul": 8}
    disable = [rule for rule, odds in chances.items() if not pick(range(odds))]
    return Options(target, math=math, disable=disable)


def favouring(instruction, name="cuda-sm90"):
    """A card on which only this way to multiply is quick, and copies must run ahead."""
    quick = {way: 1e4 if way == instruction else 0.1 for way in ("mma", "wgmma")}
    rates = {"fma": 4 if instruction == "fma" else 0.001}
    return Target(name).replace(rates=rates, gpu={**quick, "wait": 1e4})


def executor(options, noise=None, back_end=compiled):
    def execute(traced, inputs):
        return back_end(plan_for(traced, options, noise), traced, options, inputs)

    return execute


def executors(options, noise, back_ends):
    """One for each back end. They are all for one function, and share its plan."""
    planned = []

    def execute(back_end, traced, inputs):
        planned[:] = planned or (plan_for(traced, options, noise), traced)
        return back_end(*planned, options, inputs)

    return [partial(execute, back_end) for back_end in back_ends]


def check_random_program(seed, back_ends=(interpreted, compiled)):
    special = seed % 3 == 0
    fn, args = random_program(seed, special=special)
    options = odd_gpu(seed, "exact" if special else "reorder")
    for execute in executors(options, seed if seed % 4 else None, back_ends):
        assert_matches(run(fn, args, execute), fn)


def endings(dtype):
    """What may follow a product y, given a third operand c."""
    return [
        lambda y, c: y,
        lambda y, c: y.astype(dtype),
        lambda y, c: np.maximum(y + c[:, 0], 0),
        lambda y, c: (y.swapaxes(-1, -2) * 2, y - 1),
        lambda y, c: y - y.max(-1, keepdims=True),
        lambda y, c: np.abs(y).astype("float64").sum(-2),
        lambda y, c: np.clip(y, -2, 2).astype(dtype) @ c,
    ]


def product_options(seed):
    """For every other seed, a card that favours one way to multiply."""
    if seed % 2:
        return Options(favouring(("wgmma", "mma", "wgmma", "fma")[seed // 2 % 4]))
    return odd_gpu(seed)


def random_product(seed):
    """Small integers, so that every order of a sum gives the same bits in every dtype."""
    rng = random.Random(seed)
    pick, data = rng.choice, np.random.default_rng(seed)
    dtype = pick(["float16", "float16", bfloat16, bfloat16, "float32", "float64", "int32", "int8"])
    m, k, n = (pick([pick([2, 7, 33, 65, 131]), 8 * rng.randint(1, 30), 72, 192]) for _ in "mkn")
    stack = pick([(), (), (2,), (3, 1)])

    def operand(rows, columns, stack):
        """An array, and how a factor of this shape is made from it."""
        shape, make = pick(
            [
                *[((rows, columns), lambda x: x)] * 3,
                *[((columns, rows), lambda x: x.swapaxes(-1, -2))] * 2,
                ((rows + 3, columns + 16), lambda x: x[..., 3:, 8:-8]),
                ((rows, columns + 1), lambda x: x[..., 1:]),
                ((rows, 2 * columns), lambda x: x[..., ::-2]),
                ((rows, columns), lambda x: np.maximum(x, x.dtype.type(0))),
                ((columns, rows), lambda x: x.swapaxes(-1, -2) * x[..., :1, :1]),
            ]
        )
        array = data.integers(-1, 2, (*stack, *shape)).astype(dtype)
        if stack and array.dtype.kind in "fV" and pick([0, 1]):
            array[-1, ..., 0, 0] = np.nan  # which must not leak into its neighbours in the stack
        return array, make

    (a, left), (b, right) = operand(m, k, stack), operand(k, n, pick([(), stack]))
    c = data.integers(-1, 2, (n, pick([5, 16, 40]))).astype(dtype)
    ending = pick(
        [*endings(dtype), lambda y, c: np.clip(y, -300, 300) @ c if y.dtype != "float16" else y]
    )
    return (lambda a, b, c: ending(left(a) @ right(b), c)), (a, b, c)


def check_random_product(seed, back_ends=(interpreted, compiled)):
    fn, args = random_product(seed)
    want, options = fn(*args), product_options(seed)
    for execute in executors(options, seed if seed % 4 else None, back_ends):
        got = run(fn, args, execute)
        for g, w in zip(*((x if isinstance(x, tuple) else (x,)) for x in (got, want)), strict=True):
            assert g.dtype == w.dtype
            np.testing.assert_array_equal(g.astype(float), w.astype(float))


def random_attention(seed):
    """The function, its arguments, and the error that its dtype allows."""
    rng = random.Random(seed)
    pick, data = rng.choice, np.random.default_rng(seed)
    dtype = pick(["float16", "float16", bfloat16, "float32"])
    heads, rows, keys = pick([1, 2, 3]), pick([5, 64, 100, 130]), pick([24, 77, 128, 200])
    depth, width = pick([8, 24, 64, 72, 128]), pick([16, 40, 64])
    masked, rounds, turned = (pick([False, True]) for _ in range(3))

    def attention(q, k, v):
        if turned:  # the heads lie side by side in each row
            q, k, v = (x.swapaxes(0, 1) for x in (q, k, v))
        scores = q @ k.swapaxes(-1, -2) * depth**-0.5
        if masked:
            scores = np.where(np.arange(rows)[:, None] >= np.arange(keys), scores, -np.inf)
        e = np.exp(scores - scores.max(-1, keepdims=True))
        p = e / e.sum(-1, keepdims=True)
        return (p.astype(v.dtype) if rounds else p) @ v

    shapes = [(heads, rows, depth), (heads, keys, depth), (heads, keys, width)]
    shapes = [(n, h, d) if turned else (h, n, d) for h, n, d in shapes]
    narrow = dtype == "float16" or (dtype == bfloat16 and rounds)
    return (
        attention,
        [data.standard_normal(s).astype(dtype) for s in shapes],
        2e-2 if narrow else 2e-5,
    )


def check_random_attention(seed, back_ends=(interpreted, compiled)):
    fn, args, tolerance = random_attention(seed)
    want = fn(*(x.astype(float) for x in args))
    options = odd_gpu(seed, "fast" if seed % 3 == 0 else "reorder")
    if seed % 5 < 3:
        options = Options(favouring("wgmma" if seed % 5 else "mma"), math=options.math)
    for execute in executors(options, seed if seed % 2 else None, back_ends):
        got = run(fn, args, execute)
        np.testing.assert_allclose(got.astype(float), want, rtol=0, atol=tolerance)
