"""Drawing a program a step at a time. Each step is run by the reference as it is drawn.

A step is dropped if its result is ill-conditioned or left open: a comparison of inexact values, a
cast out of range, a tie of zeros.
"""

import itertools
import math
import re
import string
from dataclasses import replace

import numpy as np

from eggtile.errors import Overflow, UnmetRequirement, Unsupported
from eggtile.ir import dims
from eggtile.ir.dtypes import BOOL, BY_NAME, HALVES, kind
from fuzz.programs.bounds import FORMULA, bound, finite_size
from fuzz.programs.ingredients import Ingredients
from fuzz.programs.program import Program, Step
from fuzz.programs.values import Rejected, Value, require

MAX_SIZE = 40_000
_NAME = re.compile(r"\b[xcv]\d+[a-z]\b")


def with_gaps(array, number):
    """An equal array that is part of a larger one, in one of several ways."""
    return [
        lambda: np.repeat(array, 2, -1)[..., ::2],
        lambda: np.repeat(array, 2, 0)[::2],
        lambda: np.concatenate([array, array[..., :3]], -1)[..., : array.shape[-1]],
        lambda: np.repeat(array[::-1], 3, -1)[::-1, ...][..., 1::3],
        lambda: np.repeat(array.T, 2, 0).copy()[1::2].T,
        lambda: np.repeat(array[..., None], 5, -1)[..., 3],
        lambda: array[..., ::-1].copy()[..., ::-1],
    ][number % 7]()


def rows(weight, **tables):
    """Draws that share a weight, from tables of lines by law.

    A line is an f-string over `x` and the generator's methods. It may start with conditions and
    assignments, each before a `=>`.
    """
    draws = [
        lambda generator, x, law=law, row=row: generator.row(law, row, x)
        for law, table in tables.items()
        for row in re.split(r"\n    (?=\S)", table.strip())
    ]
    return dict.fromkeys(draws, weight / len(draws))


class Generator(Ingredients):
    """A front end gives `draws`, which maps each way to add steps to its weight, and `reference`.

    With `special`, the bounds hold for math="exact". Without, all values are finite and they hold
    for "reorder" too, and with `fast` for "fast".
    """

    DTYPES = tuple(BY_NAME)
    CONSTANTS = 0.25  # the share of leaves
    SIGNED_ZEROS = True  # whether the reference settles the sign of a zero
    SIZES = (0, 1, 1, 2, 3, 5, 7, 8, 9, 16, 17, 33, 40, 64, 65, 130, 300)  # to give the names
    LENGTHS = (3, 5, 10)  # the most steps, of which a program draws one
    IMAGES = 0  # the share of programs that start from a batch of images
    REFUSALS = (Unsupported, UnmetRequirement, Overflow)  # no fault, if the front end raises
    COMPILERS = ()  # more modules that call `compile_traced`

    def __init__(
        self,
        seed,
        *,
        special=False,
        fast=False,
        named=False,
        dtypes=None,
        max_size=MAX_SIZE,
        steps=None,
    ):
        super().__init__(seed, special, max_size)
        self.fast, self.dtypes = fast, [BY_NAME[name] for name in dtypes or self.DTYPES]
        weights = [9 if d.name == "float32" else 2 if kind(d) == "f" else 0.7 for d in self.dtypes]
        (self.usual,) = self.random.choices(self.dtypes, weights)
        self.count = self.random.randint(2, self.one(*self.LENGTHS))
        self.count = min(self.count, steps or self.count)
        self.sizes = {"m": 19, "n": 29} if named else {}  # unlike any that follow from others
        self.symbols = {size: dims.named(name) for name, size in self.sizes.items()}
        self.inputs, self.constants, self.steps = [], [], []
        self.attempt, self.attempts, self.guards = 0, [], {}

    def reference(self, line, name, operands):
        """A function from arrays for these operands to the value that `line` gives `name`."""
        raise NotImplementedError

    def declare(self, step):
        """The shape of its value in terms of the named dimensions, if that can be told."""

    def first_shape(self):
        return self.image() if self.chance(self.IMAGES) else self.shape()

    def program(self, attempts=None):
        """`attempts` are the numbers of those to make. By default it goes on till it has enough."""
        self.leaf(self.first_shape(), self.usual, constant=False)
        draws, weights = zip(*self.draws.items(), strict=True)
        for self.attempt in range(1, 1000) if attempts is None else attempts:
            if attempts is None and len(self.steps) >= self.count:
                break
            self.reseed(self.attempt)
            marks = [(items, len(items)) for items in (self.inputs, self.constants, self.steps)]
            try:
                self.random.choices(draws, weights)[0](self, self.pick())
                self.attempts.append(self.attempt)
            except Rejected:
                for items, length in marks:
                    del items[length:]
        require(self.steps)
        used = {x for step in self.steps for x in step.reads}
        results = (s.value for s in self.steps if s.value not in used or self.chance(0.08))
        return Program((*self.inputs,), (*self.constants,), (*self.steps,), (*results,))

    def at(self, program, sizes):
        """The program on new inputs, for other sizes of its named dimensions."""
        new, steps = {}, []
        for x in program.inputs:
            shape = tuple(dims.evaluate(n, sizes) for n in x.declared or x.shape)
            require(min(shape, default=0) >= 0 and math.prod(shape) <= 4 * self.max_size)
            array = x.redraw(shape, sizes) if x.redraw else self.data(shape, x.dtype)
            new[x] = replace(x, array=array, error=None)
        for step in program.steps:
            shape = step.value.declared or ()
            require(math.prod(dims.evaluate(n, sizes) for n in shape) <= 4 * self.max_size)
            operands, also = ([new.get(x, x) for x in xs] for xs in (step.operands, step.also))
            terms = step.terms * max(_growth(x, new.get(x, x)) for x in step.reads)
            steps.append(self.judged(step.law, step.line, step.value.name, operands, also, terms))
            new[step.value] = steps[-1].value
        inputs, results = (tuple(map(new.get, xs)) for xs in (program.inputs, program.results))
        return Program(inputs, program.constants, (*steps,), results)

    # Steps

    def step(self, law, text, *operands, terms=1, also=(), when=None):
        """Add `text`, an expression or statements that set {r}.

        `when` says of the operands whether the step can be judged, at these sizes or any others.
        """
        name = self.name("v")
        line = (text if "{r}" in text else "{r} = " + text).format(*operands, *also, r=name)
        self.guards[name] = when and (when, [x.name for x in operands])
        step = self.judged(law, line, name, [*dict.fromkeys(operands)], also, terms)
        value = step.value
        require(value.size <= self.max_size and value.ndim <= 6)
        require(value.size or self.chance(0.5))
        value.declared = self.declare(step)
        for n, declared in zip(value.shape, value.declared or (), strict=False):
            if n > 7 and isinstance(declared, dims.Dim):
                self.symbols.setdefault(n, declared)
        self.steps.append(step)
        return value

    def judged(self, law, line, name, operands, also, terms):
        require(all(x.error is None for x in also) and not set(also) & set(operands))
        if guard := self.guards[name]:
            by_name = {x.name: x for x in operands}
            require(guard[0](*map(by_name.get, guard[1])))
        reference = self.reference(line, name, [*operands, *also])

        def run(arrays):
            return reference([*arrays, *(x.array for x in also)])

        value = Value(name, run([x.array for x in operands]))
        require(value.size <= 4 * self.max_size and value.dtype in BY_NAME.values())
        require(value.dtype not in HALVES or value.dtype in self.dtypes)
        value.error = bound(law, run, operands, value, terms, self.fast)
        if value.error is not None:
            halves = any(x.dtype in HALVES for x in (value, *self.values))
            scale = finite_size(value.wide).max(initial=0)
            require((value.error <= (0.1 if halves else 3e-3) * scale + 1e-6).all())
        if value.floating and not self.special:
            require((abs(value.wide) < (1e3 if value.dtype in HALVES else 1e12)).all())
        return Step(value, law, line, (*operands,), (*also,), terms)

    def row(self, law, row, x):
        """Add a line of a table. Floats are its operands, and any others only steer it."""
        require(x.floating or law != FORMULA)
        scope = {name: getattr(self, name) for name in dir(type(self)) if name[0] != "_"}
        scope["extent"] = lambda: min(self.extent(), 1 + 20 * self.max_size // (x.size + 1))
        scope |= {"x": x, "r": "{r}", "math": math, "np": np, "require": require}
        *preludes, text = (" ".join(part.split()) for part in re.split(r"=>(?! \(\{r\})", row))
        for prelude in preludes:
            exec(prelude if " = " in prelude else f"require({prelude})", scope)
        require(x.ndim or "{r}" not in text)  # it might be a scalar, which cannot be written to
        line = eval(f'f"""{text} """', scope).strip()
        known = {v.name: v for v in (*self.values, *self.constants)}
        read = [known[name] for name in dict.fromkeys(_NAME.findall(line))]
        require(any(v not in self.constants for v in read))
        floats, others = ([v for v in read if v.floating == wanted] for wanted in (True, False))
        line = line.replace("{", "{{").replace("}", "}}").replace("{{r}}", "{r}")
        return self.step(law, line, *floats, also=others, terms=max(v.size for v in read))

    # Operands

    def name(self, prefix):
        taken = {x.name for x in (*self.values, *self.constants)}
        names = (f"{prefix}{self.attempt}{letter}" for letter in string.ascii_lowercase)
        return next(itertools.filterfalse(taken.__contains__, names))

    @property
    def values(self):
        return [*self.inputs, *(step.value for step in self.steps)]

    def pick(self):
        last = self.steps[-1].value if self.steps else self.inputs[0]
        return last if self.chance(0.8) else self.random.choice(self.values)

    def constant(self, array):
        self.constants.append(Value(self.name("c"), np.asarray(array)))
        return self.constants[-1]

    def leaf(self, shape, dtype, constant=None, draw=None):
        """A new input or constant. `draw` makes its data from a shape and the names' sizes."""
        require(math.prod(shape) <= self.max_size and min(shape, default=0) >= 0)
        shape, declared = tuple(shape), tuple(self.symbols.get(n, n) for n in shape)
        array = np.array(draw(shape, self.sizes)) if draw else self.data(shape, dtype)
        fixed = all(isinstance(n, int) for n in declared)
        if fixed and (self.chance(self.CONSTANTS) if constant is None else constant):
            return self.constant(array)
        if array.ndim and self.chance(0.15):
            array = self.one(np.asfortranarray(array), with_gaps(array, array.size))
        self.inputs.append(Value(self.name("x"), array, None, declared, draw))
        return self.inputs[-1]

    def new(self, x, *shape):
        return self.leaf(shape, x.dtype)

    def positive(self, x, *shape):
        return self.leaf(shape, None, draw=lambda s, _: self.rng.uniform(1, 4, s).astype(x.dtype))

    def mask(self, *shape):
        return self.leaf(shape, BOOL)

    def indices(self, n, *shape, negative=False, dtype="int64"):
        """Into an axis of n elements."""

        def draw(shape, sizes):
            top = dims.evaluate(extent, sizes)
            require(top > 0)
            return self.rng.integers(-top * negative, top, shape, dtype)

        extent = self.symbols.get(n, n)
        return self.leaf(shape, None, None if isinstance(extent, int) else False, draw)

    def distinct(self, n, count):
        """So many indices into an axis of n elements, no two of them equal."""
        require(count <= n and n not in self.symbols and count not in self.symbols)
        return self.leaf((count,), None, draw=lambda *_: self.rng.permutation(n)[:count])

    def like(self, x):
        """Another value of the shape and dtype of `x`."""
        known = [y for y in self.values if (y.shape, y.dtype) == (x.shape, x.dtype) and y is not x]
        return self.one(*known) if known and self.flag() else self.leaf(x.shape, x.dtype)

    def dtype_near(self, x):
        near = x.dtype if x.dtype in self.dtypes else self.usual
        return near if self.chance(0.85) else self.random.choice(self.dtypes)

    def mixed(self, x):
        """The dtype of `x`, or now and then another float, for an operand inside a pattern."""
        floats = [dtype for dtype in self.dtypes if kind(dtype) == "f"]
        return self.mixing.choice(floats) if floats and self.mixing.random() < 0.2 else x.dtype

    def partner(self, x):
        """A value that broadcasts to the shape of `x`, or the other way."""

        def fits(y):
            pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
            return all(m == n or 1 in (m, n) for m, n in pairs)

        if self.chance(0.6):
            y = self.random.choice([y for y in self.values if fits(y)])
            require(math.prod(np.broadcast_shapes(x.shape, y.shape)) <= self.max_size)
            return y
        shape = x.shape[self.one(0, 0, self.random.randint(0, x.ndim)) :]
        return self.leaf(tuple(1 if self.chance(0.2) else n for n in shape), self.dtype_near(x))


def _growth(old, new):
    """At most how many times longer a sum over some of the axes has become."""
    pairs = zip(old.shape, new.shape, strict=False)
    return math.prod(max(1, math.ceil(b / max(a, 1))) for a, b in pairs)
