"""The kinds of step that make up most of a NumPy program. Each adds one or a few, from `x`."""

import math

import numpy as np

from eggtile.ir.dtypes import BFLOAT16, FLOAT64, HALVES, kind
from fuzz.programs.bounds import (
    FORMULA,
    JUMPS,
    MOVES,
    ROUGH,
    ROUNDS,
    SCANS,
    SELECTS,
    SMOOTH,
    SPREADS,
    SUMS,
)
from fuzz.programs.values import require

UNARY = {
    MOVES: "negative absolute positive fabs conjugate",
    JUMPS: "floor ceil trunc rint sign isnan isinf isfinite signbit invert logical_not",
    ROUNDS: "sqrt square",
    SMOOTH: "exp exp2 expm1 log log2 log10 log1p tanh sin cos arctan arcsin arccos sinh cosh "
    "arcsinh arccosh arctanh cbrt deg2rad rad2deg radians degrees",
    ROUGH: "tan",
}
BINARY = {
    SELECTS: "maximum minimum fmax fmin",
    JUMPS: "equal not_equal less less_equal greater greater_equal bitwise_and bitwise_or "
    "bitwise_xor left_shift right_shift logical_and logical_or logical_xor copysign heaviside",
    ROUNDS: "add subtract multiply divide",
    SMOOTH: "hypot",
    FORMULA: "logaddexp logaddexp2",  # which cancel where they are near 0
    ROUGH: "floor_divide remainder fmod power arctan2",
}
REDUCTIONS = {
    SUMS: "sum sum sum mean prod",
    SELECTS: "max max min",
    JUMPS: "any all argmax argmin",
    SPREADS: "var std",
}
COPY = "{r} = {0}.copy(); "  # how each step that writes begins


def _function(g, table):
    return g.one(*[(law, name) for law in table for name in table[law].split()])


def _number(g, x):
    return g.one(2, 3, 0.5, -1.5, 0.25, 1, 0) if x.floating else g.one(2, 3, 7)


def _has_no_nan(*operands):
    return not np.isnan(operands[-1].wide).any()


def _is_tame(x):
    """No order of its factors overflows or underflows."""
    sizes = abs(np.log2(abs(x.wide[x.wide != 0])))
    return not x.floating or (x.dtype not in HALVES and np.sort(sizes)[-7:].sum() < 90)


def unary(g, x):
    law, name = _function(g, UNARY)
    require(name != "sign" or x.dtype != BFLOAT16)  # ml_dtypes keeps -0.0, and NumPy does not
    guards = dict.fromkeys(["sin", "cos"], lambda x: (x.bound < 0.1).all())
    g.step(law, f"np.{name}({{0}})", x, when={**guards, "signbit": _has_no_nan}.get(name))


def binary(g, x):
    law, name = _function(g, BINARY)
    if g.chance(0.2):
        return g.step(law, f"np.{name}({{0}}, {_number(g, x)})", x)
    a, b = g.random.sample([x, g.partner(x)], 2)
    if name == "divide":
        return divide(g, a, b)
    # NumPy's own loops for a power differ on special values.
    guards = {"copysign": _has_no_nan, "power": lambda a, b: b.size > 1}
    return g.step(law, f"np.{name}({{0}}, {{1}})", a, b, when=guards.get(name))


def divide(g, a, b):
    def far_from_zero(a, b):
        return b.error is None or not (b.error >= abs(b.wide) / 2).any()

    return g.step(ROUNDS, "{0} / {1}", a, b, when=far_from_zero)


def arithmetic(g, x):
    sign = g.one("+", "-", "*")
    if g.chance(0.3):
        return g.step(ROUNDS, f"{_number(g, x)} {sign} {{0}}", x)
    return g.step(ROUNDS, f"{{0}} {sign} {{1}}", x, g.partner(x))


def activation(g, x):
    law, text = g.one(
        (SELECTS, "np.maximum({0}, 0)"),
        (SELECTS, "np.clip({0}, 0, 2)"),
        (SMOOTH, "np.tanh({0})"),
        (SMOOTH, "np.exp({0})"),
        (SMOOTH, "erf({0})"),
        (SMOOTH, "{0} ** 3"),
        (ROUNDS, "{0} ** 2"),
    )
    g.step(law, text, x)


def where(g, x):
    mask = g.mask(*x.shape[g.random.randint(0, x.ndim) // 2 :])
    if x.error is None and g.chance(0.6):
        mask = g.step(JUMPS, "{0} > {1}", x, g.partner(x))
    if mask.shape == x.shape and x.ndim and g.chance(0.4):
        law, write = g.one((MOVES, "="), (ROUNDS, "+="), (ROUNDS, "*="))
        g.step(law, f"{COPY}{{r}}[{{1}}] {write} {_number(g, x)}", x, also=[mask])
    else:
        g.step(MOVES, "np.where({2}, {0}, {1})", x, g.partner(x), also=[mask])


def cast(g, x):
    def in_range(x):
        info = np.iinfo(dtype)
        return ((x.wide > info.min - 0.5) & (x.wide < info.max)).all()

    dtype = g.random.choice(g.dtypes)
    # ml_dtypes rounds twice, through float32.
    twice = dtype == BFLOAT16 and (x.dtype == FLOAT64 or kind(x.dtype) in "iu")
    law = ROUNDS if x.error is not None or twice else JUMPS
    when = in_range if x.floating and kind(dtype) in "iu" else None
    g.step(law, f"{{0}}.astype({dtype.name!r})", x, when=when)


def reduce(g, x):
    axes = tuple(g.some_axes(x)) if x.ndim and g.chance(0.85) else None
    terms = math.prod(x.shape[a] for a in axes or range(x.ndim))
    law, name = _function(g, REDUCTIONS)
    require(name != "prod" or terms <= 7 or not x.floating)
    axis = axes[0] if axes and len(axes) == 1 else axes
    text = f"{{0}}.{name}(axis={axis}, keepdims={g.flag()})"
    g.step(law, text, x, terms=terms, when=_is_tame if name == "prod" else None)


def scan(g, x):
    axis = g.axis(x)
    law, name = _function(g, {SCANS: "cumsum cumsum cumprod", SELECTS: "maximum.accumulate"})
    require(name != "cumprod" or x.shape[axis] <= 7 or not x.floating)
    when = _is_tame if name == "cumprod" else None
    g.step(law, f"np.{name}({{0}}, axis={axis})", x, terms=x.shape[axis], when=when)


def multiply(g, text, a, b, terms):
    def judged(a, b):
        """BLAS may skip a zero, and so miss 0 * inf."""
        pairs = (a, b), (b, a)
        return all(p.wide.all() or np.isfinite(q.wide).all() for p, q in pairs)

    require(a is not b or a.error is None)
    return g.step(SUMS, text, a, b, terms=terms, when=judged)


def product(g, x):
    require(x.ndim)
    n, k = g.extent(), x.shape[-1]
    require(x.size * n <= 50 * g.max_size)
    text, shape, terms = g.one(
        *[("{0} @ {1}", (k, n), k)] * 4,
        ("{0} @ {1}.T", (n, k), k),
        ("{0} @ {1}", (*x.shape[:-2], k, n), k),
        ("{0} @ {1}", (k,), k),
        ("{1} @ {0}", (n, x.shape[-min(x.ndim, 2)]), x.shape[-min(x.ndim, 2)]),
        ("np.dot({0}, {1})", (k, n), k),
        ("np.tensordot({0}, {1}, (0, 1))", (n, x.shape[0]), x.shape[0]),
        ("np.einsum('...ij,ijk->...k', {0}, {1})", (*x.shape[-2:], n), math.prod(x.shape[-2:])),
        ("np.einsum('...i,...i->...', {0}, {1})", x.shape, k),
    )
    known = [v for v in g.values if v.shape == shape]
    other = g.one(*known) if known and g.flag() else g.leaf(shape, g.dtype_near(x))
    return multiply(g, text, x, other, terms)


def view(g, x):
    factor = g.one(*[f for f in range(1, 9) if x.size % f == 0])
    text = g.one(
        lambda: f"{{0}}.transpose({g.order(x)})",
        lambda: f"{{0}}.transpose({g.order(x)})",
        lambda: "{0}.T",
        lambda: f"{{0}}[{g.slices(x)}]",
        lambda: f"{{0}}[{g.slices(x)}]",
        lambda: f"{{0}}.reshape({g.one((factor, -1), (-1, factor), (-1,))})",
        lambda: f"{{0}}.reshape(*{{0}}.shape[:-1], -1, {factor})",
        lambda: f"{{0}}.reshape(-1, *{{0}}.shape[{g.one(2, -1)}:])",
        lambda: "{0}.reshape({0}.shape[::-1])",
        lambda: f"np.expand_dims({{0}}, {g.axis(x)})",
        lambda: f"np.broadcast_to({{0}}, ({g.one(2, 3)}, *{{0}}.shape))",
        lambda: f"np.flip({{0}}, {g.axis(x)})",
        lambda: f"windows({{0}}, {g.one(2, 3)}, {g.axis(x)})",
        lambda: f"np.diagonal({{0}}, {g.one(0, 1, -1)})",
    )()
    g.step(MOVES, text, x)


def join(g, x):
    axis = g.axis(x)
    widths = [(g.one(0, 1, 2), g.one(0, 1, 3)) for _ in x.shape]
    mode = g.one("constant", "constant", "edge", "reflect", "symmetric", "wrap")
    if g.chance(0.4):
        shape = list(x.shape)
        shape[axis] = g.one(shape[axis], g.extent())
        other = g.one(g.like(x), x) if g.chance(0.4) else g.leaf(shape, g.dtype_near(x))
        name = g.one("concatenate", "concatenate", "stack")
        parts = g.one("{0}, {1}", "{1}, {0}", "{1}, {0}, {1}")
        return g.step(MOVES, f"np.{name}([{parts}], {axis})", x, other)
    text = g.one(
        *[f"np.pad({{0}}, {widths}, {mode!r})"] * 3,
        f"np.roll({{0}}, {g.one(1, -2, 5)}, {axis})",
        f"np.repeat({{0}}, 2, {axis})",
        "np.tile({0}, 2)",
        "np.tril({0})" if x.ndim > 1 else "np.tile({0}, (3, 1))",
    )
    return g.step(MOVES, text, x)


def _picks(g, x, extents):
    shape = g.one((g.extent(),), (g.extent(),), (2, 3), ())
    require(math.prod(shape) * x.size <= 4 * g.max_size * math.prod(extents))
    return [g.indices(n, *shape, negative=True, dtype=g.one("int64", "int32")) for n in extents]


def gather(g, x):
    axis = g.axis(x)
    if x.ndim > 1 and g.chance(0.3):
        g.step(MOVES, "{0}[{1}, {2}]", x, also=_picks(g, x, x.shape[:2]))
    else:
        g.step(MOVES, f"np.take({{0}}, {{1}}, {axis})", x, also=_picks(g, x, [x.shape[axis]]))


def scatter(g, x):
    axis = g.axis(x) % x.ndim
    also = _picks(g, x, x.shape[axis : axis + g.one(1, 1, 2)])
    shape = (*x.shape[:axis], *also[0].shape, *x.shape[axis + len(also) :])
    values = g.pick()
    if (values.dtype, values.shape) != (x.dtype, shape):
        # Into a vector, NumPy's ufunc.at reads past a vector of values that should broadcast.
        values = g.leaf(shape[g.one(0, 0, 0, x.ndim > 1) :], x.dtype)
        if values in g.inputs and g.flag():
            values = g.step(MOVES, "np.absolute({0})", values)
    index = ":, " * axis + "".join(f"{{{2 + n}}}, " for n in range(len(also)))
    law, name = g.one((MOVES, ""), (SCANS, "add"), (SCANS, "add"), (SELECTS, "maximum"))
    write = f"np.{name}.at({{r}}, np.s_[{index}], {{1}})" if name else f"{{r}}[{index}] = {{1}}"
    g.step(law, COPY + write, x, values, terms=also[0].size, also=also)


def assign(g, x):
    index = g.slices(x)
    shape = eval(f"x[{index}]", {"x": x.array}).shape
    law, sign = g.one((MOVES, "="), (MOVES, "="), (ROUNDS, "+="))
    if g.flag():
        value = g.leaf(shape[g.one(0, 0, 1) :], x.dtype)
        g.step(law, f"{COPY}{{r}}[{index}] {sign} {{1}}", x, value)
    else:
        source = g.one(f"{{1}}[{index}]", f"np.flip({{1}})[{index}]", f"np.flip({{r}})[{index}]")
        g.step(law, f"{COPY}{{r}}[{index}] {sign} {source}", x, g.like(x))


DRAWS = {
    unary: 4,
    binary: 5,
    arithmetic: 5,
    activation: 2,
    where: 1.5,
    cast: 1.5,
    reduce: 4,
    scan: 1,
    product: 3,
    view: 5,
    join: 2.5,
    gather: 1,
    scatter: 1.5,
    assign: 1.5,
}
