"""Products of narrow numbers as people write them, and machines to run them on."""

import random
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import eggtile as et
from eggtile.ir.dtypes import BY_NAME, kind
from eggtile.options import Options
from eggtile.targets.facts import built_in_dots
from tests.programs import run
from tests.schedules import compiled, interpreted, plan_for

PAIRS = [
    *((a, b) for a in ("uint8", "int8") for b in ("int8", "uint8")),
    ("int16", "int16"),
    ("uint8", "int16"),
]


def wide(x):
    return x.astype("float32" if kind(x.dtype) == "f" else "int32")


def _convolution(x, w):
    patches = sliding_window_view(np.pad(wide(x) - 3, ((1, 1), (0, 0))), 3, 0)
    return patches.mT.reshape(len(x), -1) @ wide(w)


# Each function, and its arguments' shapes for m rows, a depth of k and n columns.
FORMS = {
    "plain": (lambda a, b: wide(a) @ wide(b), "mk,kn"),
    "right turned": (lambda a, b: wide(a) @ wide(b).T, "mk,nk"),
    "left turned": (lambda a, b: wide(a.T) @ wide(b), "km,kn"),
    "batched": (lambda a, b: np.einsum("bik,bjk->bij", wide(a), wide(b)), "3mk,3nk"),
    "stacked": (lambda a, b: wide(a) @ wide(b), "3mk,kn"),
    "one row": (lambda a, b: wide(a) @ wide(b), "k,kn"),
    "one column": (lambda a, b: wide(a) @ wide(b), "mk,k"),
    "strided": (lambda a, b: wide(a)[::-1, ::2] @ wide(b[::2]), "mk,kn"),
    "epilogue": (lambda a, b: np.clip(wide(a) @ wide(b) // 64, -9, 99).astype("int8"), "mk,kn"),
    "zero points": (lambda a, b: (wide(a) - 7) @ (wide(b) - wide(b[:1])), "mk,kn"),
    "convolution": (_convolution, "mk,Kn"),
    "wrapping": (lambda a, b: a @ b.astype(a.dtype), "mk,kn"),
}


def numbers(rng, shape, name):
    """Half the integers are at an end of their range. Floats are whole, so that sums are exact."""
    dtype = BY_NAME[name]
    if kind(dtype) == "f":
        return rng.integers(-9, 9, shape).astype(dtype)
    ends = np.iinfo(dtype).min, np.iinfo(dtype).max
    anywhere = rng.integers(*ends, shape, endpoint=True)
    return np.where(rng.random(shape) < 0.5, rng.choice(ends, shape), anywhere).astype(dtype)


def spelled_out(arch, *names, vector_bytes=16):
    """This machine, as if it had these instructions, each as the plain code of its meaning."""
    dots = {dot.name: dot for dot in built_in_dots(arch) if dot.name in names}.values()
    plain = [replace(d, intrinsic="", features=(), vector_bytes=vector_bytes, rate=2) for d in dots]
    return et.Target().replace(vector_bytes=vector_bytes, registers=8, dots=plain)


def check_random_schedule(seed, target, form, dtypes):
    """The result is NumPy's, as a tile program and as machine code. It gives the instructions."""
    pick, rng = random.Random(seed).choice, np.random.default_rng(seed)
    function, layout = FORMS[form]
    sizes = {"m": pick([2, 7, 13, 24]), "k": pick([3, 16, 37, 70, 131]), "n": pick([5, 33, 70])}
    sizes |= {"3": 3, "K": 3 * sizes["k"]}
    shapes = ([sizes[letter] for letter in word] for word in layout.split(","))
    a, b = (numbers(rng, shape, name) for shape, name in zip(shapes, dtypes, strict=True))
    caches = {"l1": pick([256, 32768]), "l2": pick([1024, 65536]), "rates": {"launch": 1}}
    math = "fast" if kind(a.dtype) == "f" else "reorder"
    options = Options(target.replace(**caches), math=math, threads=pick([1, 2]))
    options.force, used = ("use-dot-instruction",), set()

    def execute(traced, inputs):
        plan = plan_for(traced, options, pick([None, seed, seed]))
        layouts = (layout for launch in plan.launches for layout in launch.kernel.layouts)
        used.update(layout.dot.name for layout in layouts if layout.dot)
        results = compiled(plan, traced, options, inputs)
        np.testing.assert_array_equal(interpreted(plan, traced, options, inputs), results)
        return results

    weights = et.constant(b)
    fn, args = pick([(function, (a, b)), (lambda a: function(a, weights), (a,))])
    np.testing.assert_array_equal(run(fn, args, execute), function(a, b), strict=True)
    return used
