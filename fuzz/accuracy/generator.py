"""Programs that invite the `reorder` rules, on inputs that punish the wrong ones."""

import math

import ml_dtypes
import numpy as np

from eggtile.ir.dtypes import FLOATS
from fuzz.accuracy import data, oracle, patterns
from fuzz.numpy.generator import Expressions
from fuzz.programs.program import Step
from fuzz.programs.values import Value, require

_EXTENTS = (2, 3, 4, 8, 8, 16, 16, 24, 64, 65, 130, 300, 1100)


class IllConditioned(Expressions):
    """A step's error is not bounded by its law, but measured by `oracle`."""

    DTYPES = tuple(dtype.name for dtype in FLOATS if oracle.has_reference(dtype))
    LENGTHS = (2, 4, 7)
    draws = patterns.DRAWS

    def __init__(self, seed, **options):
        super().__init__(seed, **options)
        self.whole_range = self.flag()
        self.runs = {}

    def extent(self):
        if self.sizes and self.chance(0.3):
            return self.one(*self.sizes.values())
        self.drawn.add(n := self.one(*_EXTENTS))
        return self.smaller.get(n, n)

    def first_shape(self):
        return self.fitted([self.extent(), self.extent()])

    def data(self, shape, dtype):
        style = self.one(*data.STYLES)(self.rng, shape, self.smallness(dtype))
        return np.array(style * self.unit(dtype)).astype(dtype)

    def smallness(self, dtype):
        """Of what is left when terms cancel: from a few ULP to a tenth."""
        return 0.1 * (100 * float(ml_dtypes.finfo(dtype).eps)) ** self.random.uniform(0.3, 1)

    def unit(self, dtype, beside=1.0):
        """A size for an input, whose product with `beside` is in range too."""
        if not self.whole_range or not 0 < beside < math.inf:
            return 1.0
        (low, high), used = data.exponent_range(dtype), math.log2(beside)
        low, high = max(low, low - used), min(high, high - used)
        return 2.0 ** self.one(low, high, 0, self.random.uniform(low, high))

    def drawn_leaf(self, shape, dtype, make, unit):
        """An input or a constant: `make(shape)`, in this unit."""
        return self.leaf(shape, dtype, draw=lambda s, _: np.array(make(s) * unit).astype(dtype))

    def judged(self, law, line, name, operands, also, terms):
        run = self.reference(line, name, operands)
        for x in (x for x in operands if x not in self.runs):
            oracle.require_in_range(x, may_underflow=False)
            rng = np.random.default_rng([self.seed, *x.name.encode()])  # whichever step is first
            self.runs[x] = oracle.runs_of_input(x, rng)
        given = [self.runs[x] for x in operands]
        runs = oracle.runs_of_step(run, given)
        narrow = all(x.dtype.itemsize == 2 for x in operands)
        if " @ " in line and narrow and runs[0].narrow.dtype == "float32":
            rng = np.random.default_rng([self.seed, *name.encode()])
            runs = oracle.runs_of_step(run, [oracle.with_rounded_terms(x, rng) for x in given])
        value = Value(name, runs[0].narrow, oracle.allowed_error(runs))
        # More is asked of a softmax than is promised, since its weights so often underflow.
        lines = [line, *(step.line for step in self.steps)]
        oracle.require_in_range(value, may_underflow=any("exp" in text for text in lines))
        require(np.isfinite(value.wide).mean() > 0.5 if value.size else True)
        self.runs[value] = runs
        return Step(value, law, line, (*operands,), (), terms)
