"""Seeded random NumPy functions, each with a bound on how far a right result may be from NumPy's.

    fn, args = random_program(seed)
    assert_matches(eggtile.jit(fn)(*args), fn, args)

`fn` returns a tuple and writes to no argument; `fn.source` is its text. The generator runs each
step as it draws it and carries an error bound for every element. It drops a step whose result is
ill-conditioned or left open: a comparison of inexact values, a cast out of range, a tie of zeros.
With `special=False` all values are finite and the bounds hold for math="reorder" too; with
`special=True` they hold for math="exact".
"""

import itertools
import math
import random
import warnings
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from eggtile.frontends import erf, trace_function
from eggtile.frontends.numpy.tracing.arguments import describe
from eggtile.ir.dtypes import BFLOAT16, BY_NAME, FLOAT64, HALVES, carrier, kind
from eggtile.ir.interpret import evaluate
from eggtile.ir.signature import PASSED

MAX_SIZE = 40_000
SLACK = 4  # the bounds follow the program as written, and a rewritten one rounds elsewhere
NAMES = {"np": np, "erf": erf, "windows": sliding_window_view}

# How a step's error follows from its operands'.
MOVES = "moves"  # it copies elements, and adds no error
SELECTS = "selects"  # the same, but which of 0.0 and -0.0 it picks is open
JUMPS = "jumps"  # it is exact, and needs exact operands
ROUNDS = "rounds"  # one IEEE operation
SMOOTH = "smooth"  # within 4 ULP
ROUGH = "rough"  # within 4 ULP, and it needs exact operands
SUMS = "sums"  # linear in each operand
SCANS = "scans"  # the same, but it may round to 16 bits after every term
SPREADS = "spreads"  # var or std

UNARY = {
    MOVES: "negative absolute positive",
    JUMPS: "floor ceil trunc rint sign isnan isinf isfinite signbit invert logical_not",
    ROUNDS: "sqrt square",
    SMOOTH: "exp exp2 expm1 log log2 log10 log1p tanh sin cos arctan arcsin arccos sinh cosh "
    "arcsinh arccosh arctanh cbrt deg2rad",
    ROUGH: "tan",
}
BINARY = {
    SELECTS: "maximum minimum fmax fmin",
    JUMPS: "equal not_equal less less_equal greater greater_equal bitwise_and bitwise_or "
    "bitwise_xor left_shift right_shift logical_and logical_or logical_xor copysign",
    ROUNDS: "add subtract multiply divide",
    SMOOTH: "hypot logaddexp logaddexp2",
    ROUGH: "floor_divide remainder fmod power arctan2",
}
REDUCTIONS = {
    SUMS: "sum sum sum mean prod",
    SELECTS: "max max min",
    JUMPS: "any all argmax argmin",
    SPREADS: "var std",
}


def random_program(seed, *, special=False, dtypes=tuple(BY_NAME), max_size=MAX_SIZE):
    """A function of 3 to 15 steps, and its arguments, which have some of `dtypes`."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Generator(seed, special, dtypes, max_size).program()


def assert_matches(got, fn, args):
    """`got` holds the results of `fn`, a random program, for the `args` that came with it."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        wanted = fn(*args)
        for i, (result, want, error) in enumerate(zip(got, wanted, fn.errors, strict=True)):
            result, want, about = (
                np.asarray(result),
                np.asarray(want),
                f"result {i} of\n{fn.source}",
            )
            assert (result.dtype, result.shape) == (want.dtype, want.shape), about
            if kind(want.dtype) != "f":
                wrong = result != want
            elif error is None:
                wrong = distance(result, want) > 0
                wrong |= (want == 0) & (np.signbit(result) != np.signbit(want))
            else:
                wrong = distance(result, want) > SLACK * error
            where = tuple(np.argwhere(wrong)[0].tolist()) if wrong.any() else None
            assert where is None, (
                f"{result[where]} is not {want[where]} at {where}; "
                f"{wrong.sum()} of {wrong.size} differ in {about}"
            )


def interpret(traced, inputs):
    """A traced program's results by the IR's interpreter, with its checks made."""
    graph, count = traced.graph, len(traced.names)
    named = {t.op.name: value for t, value in zip(graph.inputs, inputs, strict=True)}
    outputs = [value.copy() for value in evaluate(graph.outputs, named)]
    for check, value in zip(traced.checks, outputs[count:], strict=True):
        if value != PASSED:
            error = IndexError if check.kind == "index" else ValueError
            raise error(f"{check.before}{value}{check.after}")
    return outputs[:count]


def run(fn, args, execute=interpret):
    """Call `fn` as `jit` would, with `execute(traced, inputs)` for the compiled program."""
    inputs = []
    describe(args, inputs)
    function = trace_function(fn, args)
    if aliases := function.aliases(inputs):
        function = trace_function(fn, args, aliases=aliases)
    return function.finish(execute(function.traced, inputs), inputs)


def distance(a, b):
    """|a - b|: zero between equal infinities or two NaNs, and infinite if just one is finite."""
    a, b = np.asarray(a, float), np.asarray(b, float)
    with np.errstate(all="ignore"):
        gap = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, abs(a - b))
    return np.where(np.isnan(gap), np.inf, gap)


class Rejected(Exception):
    """The step is not valid NumPy, or its result cannot be judged."""


def require(condition):
    if not condition:
        raise Rejected


@dataclass(eq=False)
class Value:
    name: str
    array: np.ndarray
    error: np.ndarray | None = None  # how far a right value may be from `array`; None if exact

    def __getattr__(self, name):
        return getattr(self.array, name)

    def __format__(self, spec):
        return self.name

    @property
    def wide(self):
        return self.array.astype(float)

    @property
    def bound(self):
        return np.zeros(self.shape) if self.error is None else self.error

    def shifted(self, sign):
        moved = np.nextafter(self.wide + sign * self.bound, sign * np.inf)
        return np.where((self.bound > 0) & np.isfinite(self.wide), moved, self.wide)


def finite_size(x):
    return np.where(np.isfinite(x), abs(x), 0)


def has_negative_zero(x):
    return kind(x.dtype) == "f" and (np.signbit(x.wide) & (x.wide == 0)).any()


def error_of(law, step, operands, result, terms):
    """The error of a step that gave the floats `result`. `step` runs it on other operands."""

    def run_on(arrays):
        return np.asarray(step(arrays), float)

    info, work = ml_dtypes.finfo(result.dtype), np.finfo(carrier(result.dtype))
    half = 1.5 * float(info.eps) * (result.dtype in HALVES)
    unit, tiny = float(work.eps), float(info.smallest_subnormal)
    ideal = run_on([x.wide for x in operands])
    if law in (SUMS, SCANS):
        size = run_on([finite_size(x.wide) + x.bound for x in operands])
        drift = abs(size - run_on([finite_size(x.wide) for x in operands]))
        size, drift = np.nan_to_num(size), np.nan_to_num(drift)
        require((size < float(info.max) / 2).all())
        # An infinity times a number that may have either sign
        require(len(operands) == 1 or np.isfinite(ideal).all() or not drift.any())
        rounding = ((terms + 4) * unit + half * (terms if law == SCANS else 1)) * size
        rounding = rounding + (terms + 1) * tiny
    elif law == SPREADS:
        (x,) = operands
        top = abs(x.wide).max(initial=0)
        require(top < 1e6)
        shift = 2 * x.bound.max(initial=0) + (terms + 8) * unit * top
        drift, rounding = shift * (1 + 4 * top + shift), half * abs(ideal) + tiny
    else:
        corners = [[x.wide] if x.error is None else map(x.shifted, (-1, 0, 1)) for x in operands]
        drift = np.max([distance(run_on(c), ideal) for c in itertools.product(*corners)], axis=0)
        if law in (MOVES, SELECTS):
            return drift
        size = finite_size(ideal) + drift
        require(((size < float(info.max) / 2) | (finite_size(ideal) / 2 > float(info.max))).all())
        ulps = 2 if law == ROUNDS else 6
        rounding = (ulps * unit + half) * size + ulps * tiny
        ideal = np.where(size / 2 > float(info.max), ideal * np.inf, ideal)
    require(np.isfinite(drift).all())
    return np.where(np.isfinite(result), drift + rounding, 0) + distance(result, ideal)


class Generator:
    def __init__(self, seed, special, dtypes, max_size):
        self.seed, self.special, self.max_size = seed, special, max_size
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.dtypes = [BY_NAME[name] for name in dtypes]
        weights = [6 if d.name == "float32" else 2 if kind(d) == "f" else 0.7 for d in self.dtypes]
        (self.usual,) = self.random.choices(self.dtypes, weights)
        self.largest = self.random.choices([7, 70, 400], [4, 5, 1])[0]
        self.inputs, self.constants, self.steps = [], [], []

    def program(self):
        self.leaf(self.shape(), self.usual, constant=False)
        count = self.random.randint(3, 15)
        while len(self.steps) < count:
            marks = [(items, len(items)) for items in (self.inputs, self.constants, self.steps)]
            (draw,) = self.random.choices(list(DRAWS), list(DRAWS.values()))
            try:
                draw(self, self.pick())
                require(len(self.steps) <= 15)
            except Rejected:
                for items, length in marks:
                    del items[length:]
        made = [value for value, _, _ in self.steps]
        used = {x for _, _, operands in self.steps for x in operands}
        results = [v for v in made if v not in used or self.chance(0.08)]
        lines = [f"def program({', '.join(x.name for x in self.inputs)}):"]
        lines += [f"    # {x.name}: {x.dtype}{list(x.shape)}" for x in self.inputs + self.constants]
        lines += [f"    {line}  # {v.dtype}{list(v.shape)}" for v, line, _ in self.steps]
        source = "\n".join([*lines, f"    return ({', '.join(v.name for v in results)},)"])
        scope = {**NAMES, **{c.name: c.array for c in self.constants}}
        exec(compile(source, f"program_{self.seed}.py", "exec"), scope)
        fn = scope["program"]
        fn.source, fn.errors = source, [v.error for v in results]
        return fn, [x.array for x in self.inputs]

    def step(self, law, text, *operands, terms=1, also=()):
        """Add `text`, an expression or statements that set {r}. `also` are exact side operands."""
        name = f"v{len(self.steps)}"
        line = (text if "{r}" in text else "{r} = " + text).format(*operands, *also, r=name)
        require(all(x.error is None for x in also))
        distinct = list(dict.fromkeys(operands))
        require(not set(also) & set(distinct))

        def run_on(arrays):
            scope = {**NAMES, **{x.name: x.array for x in also}}
            scope.update(zip((x.name for x in distinct), arrays, strict=True))
            exec(line, scope)
            return scope[name]

        try:
            result = run_on([x.array for x in distinct])
        except (TypeError, ValueError, IndexError, OverflowError):
            raise Rejected from None
        require(result.size <= self.max_size and result.ndim <= 5 and result.dtype in self.allowed)
        require(result.size or self.chance(0.5))
        value = Value(name, result)
        exact = all(x.error is None for x in operands)
        floats = kind(result.dtype) == "f"
        require(exact or (floats and law not in (JUMPS, ROUGH)))
        if law == SELECTS and any(map(has_negative_zero, operands)):
            require(not (value.wide == 0).any())
        keeps_bits = law in (MOVES, SELECTS, JUMPS) or (
            law == ROUNDS and result.dtype not in HALVES
        )
        if floats and not (exact and keeps_bits):
            value.error = np.asarray(error_of(law, run_on, distinct, np.asarray(result), terms))
            scale = finite_size(value.wide).max(initial=0)
            require((value.error <= (0.1 if self.has_halves(value) else 3e-3) * scale + 1e-6).all())
        if floats and not self.special:
            require((abs(value.wide) < (1e3 if result.dtype in HALVES else 1e12)).all())
        self.steps.append((value, line, (*operands, *also)))
        return value

    @property
    def allowed(self):
        """Promotion may bring in other dtypes, but no 16-bit floats that were not asked for."""
        return [d for d in BY_NAME.values() if d not in HALVES or d in self.dtypes]

    def has_halves(self, value):
        return any(x.dtype in HALVES for x in (value, *self.inputs, *(s[0] for s in self.steps)))

    # Random ingredients

    def chance(self, p):
        return self.random.random() < p

    def one(self, *choices):
        return self.random.choice(choices)

    def extent(self):
        if self.chance(0.12):
            return 0 if self.chance(0.1) else 1
        return self.random.randint(2, self.one(7, self.largest, self.largest))

    def shape(self):
        while True:
            shape = tuple(self.extent() for _ in range(self.one(0, 1, 1, *[2] * 7, 3, 3, 3, 4)))
            if math.prod(shape) <= self.max_size:
                return shape

    def axis(self, x):
        require(x.ndim)
        return self.random.randrange(-x.ndim, x.ndim)

    def axes(self, x):
        """An `axis` argument, and the number of elements that it reduces."""
        if not x.ndim or self.chance(0.15):
            return None, x.size
        axes = self.random.sample(range(x.ndim), self.one(1, 1, self.random.randint(1, x.ndim)))
        return (tuple(axes) if len(axes) > 1 else axes[0]), math.prod(x.shape[a] for a in axes)

    def data(self, shape, dtype):
        if kind(dtype) == "f":
            array = np.array(self.rng.standard_normal(shape) * self.one(1, 1, 0.3, 3))
            array = np.array(self.one(array, array, array, abs(array), np.rint(array * 2) + 0))
            info = ml_dtypes.finfo(dtype)
            odd = [np.nan, np.inf, -np.inf, 0.0, -0.0, float(info.smallest_subnormal), 1, -1]
        elif kind(dtype) == "b":
            return np.array(self.rng.random(shape) < self.one(0.1, 0.5, 0.9))
        else:
            info = np.iinfo(dtype)
            low, high = (info.min, info.max) if self.chance(0.25) else (max(info.min, -9), 9)
            array = np.array(self.rng.integers(low, high, shape, dtype, endpoint=True))
            odd = [info.min, info.max, 0, max(info.min, -1)]
        array = array.astype(dtype)
        if self.special:
            for value in self.random.sample(odd, self.random.randint(1, len(odd))):
                array[self.rng.random(shape) < min(0.1, 3 / max(array.size, 1))] = value
        return array

    def leaf(self, shape, dtype, constant=None, array=None):
        require(math.prod(shape) <= self.max_size)
        array = self.data(shape, dtype) if array is None else array
        if self.chance(0.25) if constant is None else constant:
            self.constants.append(Value(f"c{len(self.constants)}", array))
            return self.constants[-1]
        if array.ndim and self.chance(0.15):
            array = self.one(np.asfortranarray(array), np.repeat(array, 2, -1)[..., ::2])
        self.inputs.append(Value(f"x{len(self.inputs)}", array))
        return self.inputs[-1]

    def pick(self):
        values = [*self.inputs, *(value for value, _, _ in self.steps)]
        return values[-1] if self.chance(0.8) else self.random.choice(values)

    def dtype_near(self, x):
        near = x.dtype if x.dtype in self.dtypes else self.usual
        return near if self.chance(0.85) else self.random.choice(self.dtypes)

    def partner(self, x):
        """A value that broadcasts to the shape of `x`, or the other way."""

        def fits(y):
            pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
            return all(m == n or 1 in (m, n) for m, n in pairs)

        values = [*self.inputs, *(value for value, _, _ in self.steps)]
        if self.chance(0.6):
            y = self.random.choice([y for y in values if fits(y)])
            require(math.prod(np.broadcast_shapes(x.shape, y.shape)) <= self.max_size)
            return y
        shape = x.shape[self.one(0, 0, self.random.randint(0, x.ndim)) :]
        return self.leaf(tuple(1 if self.chance(0.2) else n for n in shape), self.dtype_near(x))

    def number(self, x):
        return self.one(2, 3, 0.5, -1.5, 0.25, 1, 0) if kind(x.dtype) == "f" else self.one(2, 3, 7)

    def slices(self, x):
        def one(n):
            if n and self.chance(0.15):
                return str(self.random.randrange(-n, n))
            if self.chance(0.35):
                return ":"
            low, high = self.random.randint(0, n // 3), n - self.random.randint(0, n // 3)
            step = self.one(1, 1, 1, 2, 3, -1, -2)
            return f"{low}:{high}:{step}" if step > 0 else f"{high}:{low or ''}:{step}"

        require(x.ndim)
        return ", ".join(map(one, x.shape))

    def function(self, table):
        return self.one(*[(law, name) for law in table for name in table[law].split()])

    # The kinds of step. Each adds one or a few, starting from `x`.

    def unary(self, x):
        law, name = self.function(UNARY)
        require(name != "signbit" or not np.isnan(x.wide).any())
        require(name not in ("sin", "cos") or (x.bound < 0.1).all())
        self.step(law, f"np.{name}({{0}})", x)

    def binary(self, x):
        law, name = self.function(BINARY)
        if self.chance(0.2):
            return self.step(law, f"np.{name}({{0}}, {self.number(x)})", x)
        a, b = self.random.sample([x, self.partner(x)], 2)
        require(name != "copysign" or not np.isnan(b.wide).any())
        require(name != "power" or b.size > 1)  # NumPy's own loops differ on special values
        return (
            self.divide(a, b)
            if name == "divide"
            else self.step(law, f"np.{name}({{0}}, {{1}})", a, b)
        )

    def divide(self, a, b):
        require(b.error is None or not (b.error >= abs(b.wide) / 2).any())
        return self.step(ROUNDS, "{0} / {1}", a, b)

    def arithmetic(self, x):
        sign = self.one("+", "-", "*")
        if self.chance(0.3):
            self.step(ROUNDS, f"{self.number(x)} {sign} {{0}}", x)
        else:
            self.step(ROUNDS, f"{{0}} {sign} {{1}}", x, self.partner(x))

    def activation(self, x):
        law, text = self.one(
            (SELECTS, "np.maximum({0}, 0)"),
            (SELECTS, "np.clip({0}, 0, 2)"),
            (SMOOTH, "np.tanh({0})"),
            (SMOOTH, "np.exp({0})"),
            (SMOOTH, "erf({0})"),
            (SMOOTH, "{0} ** 3"),
            (ROUNDS, "{0} ** 2"),
        )
        self.step(law, text, x)

    def where(self, x):
        mask = self.leaf(x.shape[self.random.randint(0, x.ndim) // 2 :], BY_NAME["bool"])
        if x.error is None and self.chance(0.6):
            mask = self.step(JUMPS, "{0} > {1}", x, self.partner(x))
        if mask.shape == x.shape and x.ndim and self.chance(0.3):
            text = f"{{r}} = {{0}}.copy(); {{r}}[{{1}}] = {self.number(x)}"
            self.step(MOVES, text, x, also=[mask])
        else:
            self.step(MOVES, "np.where({2}, {0}, {1})", x, self.partner(x), also=[mask])

    def cast(self, x):
        dtype = self.random.choice(self.dtypes)
        law = ROUNDS if x.error is not None else JUMPS
        if kind(x.dtype) == "f" and kind(dtype) in "iu":
            info = np.iinfo(dtype)
            require(((x.wide > info.min - 0.5) & (x.wide < info.max)).all())
        if dtype == BFLOAT16 and (x.dtype == FLOAT64 or kind(x.dtype) in "iu"):
            law = ROUNDS  # ml_dtypes rounds twice, through float32
        self.step(law, f"{{0}}.astype({dtype.name!r})", x)

    def reduce(self, x):
        axis, terms = self.axes(x)
        law, name = self.function(REDUCTIONS)
        if name == "prod":
            self.require_tame_product(x, terms)
        self.step(law, f"{{0}}.{name}(axis={axis}, keepdims={self.chance(0.5)})", x, terms=terms)

    def require_tame_product(self, x, terms):
        """No order of the factors overflows or underflows."""
        if kind(x.dtype) == "f":
            sizes = abs(x.wide[x.wide != 0])
            require(x.dtype not in HALVES and terms <= 7 and ((sizes > 1e-4) & (sizes < 1e4)).all())

    def scan(self, x):
        axis = self.axis(x)
        law, name = self.one(
            (SCANS, "cumsum"),
            (SCANS, "cumsum"),
            (SCANS, "cumprod"),
            (SELECTS, "maximum.accumulate"),
        )
        if name == "cumprod":
            self.require_tame_product(x, x.shape[axis])
        self.step(law, f"np.{name}({{0}}, axis={axis})", x, terms=x.shape[axis])

    def product(self, x):
        require(x.ndim)
        n, k = self.extent(), x.shape[-1]
        require(x.size * n <= 50 * self.max_size)
        text, shape, terms = self.one(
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
        known = [v for v in (*self.inputs, *(s[0] for s in self.steps)) if v.shape == shape]
        other = (
            self.one(*known) if known and self.chance(0.5) else self.leaf(shape, self.dtype_near(x))
        )
        require(other is not x or x.error is None)
        for a, b in (x, other), (other, x):  # BLAS may skip a zero, and so miss 0 * inf
            require(a.wide.all() or np.isfinite(b.wide).all())
        return self.step(SUMS, text, x, other, terms=terms)

    def view(self, x):
        order = self.random.sample(range(x.ndim), x.ndim)
        factor = self.one(*[f for f in range(1, 9) if x.size % f == 0])
        text = self.one(
            lambda: f"{{0}}.transpose({order})",
            lambda: "{0}.T",
            lambda: f"{{0}}[{self.slices(x)}]",
            lambda: f"{{0}}[{self.slices(x)}]",
            lambda: f"{{0}}.reshape({self.one((factor, -1), (-1, factor), (-1,))})",
            lambda: f"{{0}}.reshape({(*x.shape[:-1], -1, factor)})",
            lambda: f"np.expand_dims({{0}}, {self.axis(x)})",
            lambda: f"np.broadcast_to({{0}}, {(self.one(2, 3), *x.shape)})",
            lambda: f"np.flip({{0}}, {self.axis(x)})",
            lambda: f"windows({{0}}, {self.one(2, 3)}, {self.axis(x)})",
            lambda: f"np.diagonal({{0}}, {self.one(0, 1, -1)})",
        )()
        self.step(MOVES, text, x)

    def join(self, x):
        axis = self.axis(x)
        widths = [(self.one(0, 1, 2), self.one(0, 1, 3)) for _ in x.shape]
        mode = self.one("constant", "constant", "edge", "reflect", "symmetric", "wrap")
        if self.chance(0.4):
            shape = list(x.shape)
            shape[axis] = self.one(shape[axis], self.extent())
            other = x if self.chance(0.2) else self.leaf(tuple(shape), self.dtype_near(x))
            name = self.one("concatenate", "concatenate", "stack")
            return self.step(MOVES, f"np.{name}([{{0}}, {{1}}], {axis})", x, other)
        text = self.one(
            *[f"np.pad({{0}}, {widths}, {mode!r})"] * 3,
            f"np.roll({{0}}, {self.one(1, -2, 5)}, {axis})",
            f"np.repeat({{0}}, 2, {axis})",
            "np.tile({0}, 2)",
            "np.tril({0})",
        )
        return self.step(MOVES, text, x)

    def gather(self, x):
        def indices(shape, n):
            require(n)
            dtype = self.one("int64", "int32")
            return self.leaf(shape, None, array=np.array(self.rng.integers(-n, n, shape, dtype)))

        axis, shape = self.axis(x), self.one((self.extent(),), (self.extent(),), (2, 3), ())
        if x.ndim > 1 and self.chance(0.3):
            both = [indices(shape, n) for n in x.shape[:2]]
            self.step(MOVES, "{0}[{1}, {2}]", x, also=both)
        else:
            also = [indices(shape, x.shape[axis])]
            self.step(MOVES, f"np.take({{0}}, {{1}}, {axis})", x, also=also)

    def scatter(self, x):
        axis = self.axis(x) % x.ndim
        extents = x.shape[axis : axis + self.one(1, 1, 2)]
        require(all(extents))
        picked = self.one((self.extent(),), (self.extent(),), (2, 3), ())
        shape = (*x.shape[:axis], *picked, *x.shape[axis + len(extents) :])
        require(math.prod(shape) <= self.max_size)
        also = [self.leaf(picked, None, array=self.rng.integers(-n, n, picked)) for n in extents]
        values = self.pick()
        if (values.dtype, values.shape) != (x.dtype, shape):
            # Into a vector, NumPy's ufunc.at reads past a vector of values that should broadcast.
            values = self.leaf(shape[self.one(0, 0, 0, x.ndim > 1) :], x.dtype)
            if values in self.inputs and self.chance(0.5):
                values = self.step(MOVES, "np.absolute({0})", values)
        index = ":, " * axis + "".join(f"{{{2 + n}}}, " for n in range(len(also)))
        law, name = self.one((MOVES, ""), (SCANS, "add"), (SCANS, "add"), (SELECTS, "maximum"))
        write = f"np.{name}.at({{r}}, np.s_[{index}], {{1}})" if name else f"{{r}}[{index}] = {{1}}"
        terms = math.prod(picked)
        self.step(law, f"{{r}} = {{0}}.copy(); {write}", x, values, terms=terms, also=also)

    def assign(self, x):
        index = self.slices(x)
        shape = eval(f"x[{index}]", {"x": x.array}).shape
        value = self.leaf(shape[self.one(0, 0, 1) :], x.dtype)
        law, sign = self.one((MOVES, "="), (MOVES, "="), (ROUNDS, "+="))
        self.step(law, f"{{r}} = {{0}}.copy(); {{r}}[{index}] {sign} {{1}}", x, value)

    def softmax(self, x):
        axis = self.one(-1, -1, self.axis(x))
        require(kind(x.dtype) == "f")
        top = self.step(SELECTS, f"{{0}}.max({axis}, keepdims=True)", x)
        e = self.step(SMOOTH, "np.exp({0})", self.step(ROUNDS, "{0} - {1}", x, top))
        total = self.step(SUMS, f"{{0}}.sum({axis}, keepdims=True)", e, terms=x.shape[axis])
        weights = self.divide(e, total)
        if self.chance(0.4):
            self.product(weights)

    def normalise(self, x):
        axis = self.one(-1, -1, self.axis(x))
        mean, terms = f"{{0}}.mean({axis}, keepdims=True)", x.shape[axis]
        if self.chance(0.6):
            x = self.step(ROUNDS, "{0} - {1}", x, self.step(SUMS, mean, x, terms=terms))
        variance = self.step(SUMS, mean, self.step(ROUNDS, "{0} * {0}", x), terms=terms)
        self.divide(x, self.step(SMOOTH, "np.sqrt({0} + 0.125)", variance))

    def stencil(self, x):
        for _ in range(self.one(1, 2)):
            lead = ":, " * (self.axis(x) % x.ndim)
            low, middle, high = (f"{{0}}[{lead}{span}]" for span in (":-2", "1:-1", "2:"))
            x = self.step(SCANS, f"{low} + 2 * {middle} + {high}", x, terms=3)


DRAWS = {
    Generator.unary: 4,
    Generator.binary: 5,
    Generator.arithmetic: 5,
    Generator.activation: 2,
    Generator.where: 1.5,
    Generator.cast: 1.5,
    Generator.reduce: 4,
    Generator.scan: 0.8,
    Generator.product: 3,
    Generator.view: 4,
    Generator.join: 2,
    Generator.gather: 1,
    Generator.scatter: 1.2,
    Generator.assign: 1,
    Generator.softmax: 0.7,
    Generator.normalise: 0.7,
    Generator.stencil: 1,
}
