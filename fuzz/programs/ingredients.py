"""Random shapes, axes and data."""

import math
import random

import ml_dtypes
import numpy as np

from eggtile.ir.dtypes import kind
from fuzz.programs.values import require

# At and around the widths of vectors, register blocks, warps and tiles
AWKWARD = (4, 8, 9, 15, 16, 17, 23, 24, 31, 32, 33, 48, 63, 64, 65, 97, 127, 128, 129, 256, 257)
LONG = (512, 521, 1025, 1600, 4099, 20_011, 70_001)


class Ingredients:
    """`special` adds NaNs, infinities, signed zeros and the ends of each integer range."""

    def __init__(self, seed, special, max_size):
        self.seed, self.special, self.max_size = seed, special, max_size
        self.reseed(0)
        self.largest = self.random.choices([7, 70, 400], [3, 5, 1 + max_size // 50_000])[0]
        self.smaller = {}  # what stands in for an extent, once a case has been shrunk
        self.drawn = set()
        self.sizes = {}  # of the named dimensions

    def reseed(self, attempt):
        """Each attempt has its own stream, so that leaving one out does not change the others."""
        self.random = random.Random(f"{self.seed} {attempt}")
        self.mixing = random.Random(f"{self.seed} {attempt} dtypes")
        self.rng = np.random.default_rng([self.seed, attempt])

    def chance(self, p):
        return self.random.random() < p

    def one(self, *choices):
        return self.random.choice(choices)

    def flag(self):
        return self.chance(0.5)

    def extent(self):
        if self.sizes and self.chance(0.5):
            return self.one(*self.sizes.values())
        if self.chance(0.1):
            return 0 if self.chance(0.1) else 1
        if self.largest == 400 and self.chance(0.1):
            n = self.one(*LONG)
        elif self.chance(0.35):
            n = self.one(*(n for n in AWKWARD if n <= self.largest))
        else:
            n = self.random.randint(2, self.one(7, self.largest, self.largest))
        self.drawn.add(n)
        n = self.smaller.get(n, n)
        return n + (n in self.sizes.values())

    def shape(
        self,
    ):
        rank = self.one(0, 1, 1, *[2] * 8, 3, 3, 3, 3, 4, 4)
        return self.fitted([self.extent() for _ in range(rank)])

    def image(self):
        """A batch, channels, and one to three spatial axes."""
        spatial = [self.extent() + 2 * (not self.sizes) for _ in range(self.one(1, 1, *[2] * 9, 3))]
        return self.fitted([self.one(1, 2, 3), self.channels(), *spatial])

    def channels(self):
        return self.one(1, 2, 3, 4, 6, 8, 12, 16, 20, 32)

    def each(self, x, *choices):
        """One for each spatial axis of an image."""
        require(3 <= x.ndim <= 5 and x.size)
        return [self.one(*choices) for _ in x.shape[2:]]

    def fitted(self, shape):
        """If it is too large, its longest axes are cut down."""
        while math.prod(shape) > self.max_size:
            shape[shape.index(max(shape))] = max(shape) // 4 + 1
        return tuple(shape)

    def axis(self, x):
        require(x.ndim)
        return self.random.randrange(-x.ndim, x.ndim)

    def some_axes(self, x):
        require(x.ndim)
        return self.random.sample(range(x.ndim), self.one(1, 1, self.random.randint(1, x.ndim)))

    def order(self, x):
        return self.random.sample(range(x.ndim), x.ndim)

    def slices(self, x, steps=(1, 1, 1, 2, 3, -1, -2)):
        def one(n):
            form, step, low, high = self.random.random(), self.one(*steps), *self.rng.random(2)
            low, high = int(low * (n // 3 + 1)), int(high * (n // 3 + 1))
            if self.sizes:
                low, high = low % 3, high % 3
            if n and form < 0.15:
                return str(low if form < 0.08 else -1 - high)
            if form < 0.45:
                return ":"
            if step > 0:
                return f"{low or ''}:{-high or ''}:{step}"
            return f"{-1 - high}:{low or ''}:{step}"

        require(x.ndim)
        return ", ".join(map(one, x.shape))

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
