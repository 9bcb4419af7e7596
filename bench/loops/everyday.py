"""One-liners of all NumPy's kinds of work and dtypes, on which `jit` must never be slower.

A line's arguments are the names of `DATA` that it uses. XLA runs the same text on `jax.numpy`.
"""

import re
from collections.abc import Callable
from types import ModuleType

import numpy as np

from bench.loops.suite import PROGRAMS, Program

N = 2_000_000

DATA: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    "x": lambda r: r.standard_normal(N),
    "y": lambda r: r.standard_normal(N),
    "f": lambda r: r.standard_normal(N, "f4"),
    "h": lambda r: r.standard_normal(N).astype("f2"),
    "z": lambda r: r.standard_normal(N).view(complex),
    "i": lambda r: r.integers(1, 10**6, N),
    "j": lambda r: r.integers(0, 1000, N, "i4"),
    "s": lambda r: r.integers(-30_000, 30_000, N, "i2"),
    "mask": lambda r: r.random(N) < 0.5,
    "holes": lambda r: np.where(r.random((2000, 1000)) < 0.1, np.nan, 1.5),
    "short": lambda r: r.standard_normal(1000),
    "taps": lambda r: r.standard_normal(31),
    "a": lambda r: r.standard_normal((1500, 1500)),
    "b": lambda r: r.standard_normal((1500, 1500)),
    "v": lambda r: r.standard_normal(1500),
    "rows": lambda r: r.permutation(1500),
    "square": lambda r: r.standard_normal((400, 400)) / 20,
    "counts": lambda r: r.integers(0, 9, (300, 300)),
    "tall": lambda r: r.standard_normal((3000, 500), "f4"),
    "wide": lambda r: r.standard_normal((3000, 700), "f4"),
    "p": lambda r: r.standard_normal((500_000, 3)),
    "q": lambda r: r.standard_normal((500_000, 3)),
    "stack": lambda r: r.standard_normal((50_000, 4, 4)),
    "volume": lambda r: r.standard_normal((128, 128, 128), "f4"),
    "image": lambda r: r.integers(0, 256, (1000, 1500, 3), "u1"),
    "grey": lambda r: r.integers(0, 256, (1500, 2000), "u1"),
}

LINES = {
    # Elementwise
    "add": "x + y",
    "copy": "x.copy()",
    "sine": "np.sin(x)",
    "power": "np.abs(x) ** y",
    "logarithm": "np.log(np.abs(f))",
    "arctangent": "np.arctan2(y, x)",
    "remainder": "x % 0.3",
    "rounding": "np.round(x, 2)",
    "clip": "np.clip(f, -1, 1)",
    "choice": "np.where(mask, x, y)",
    "halves": "h * h + 1",
    "finite": "np.isfinite(x)",
    "truncation": "(x * 100).astype(np.int64)",
    "quotient": "i // 7",
    "modulus": "i % (j + 1)",
    "bits": "(i >> 3) ^ (i << 5)",
    "logic": "mask & ~mask[::-1]",
    "volume_down": "(s * 0.5).astype(np.int16)",
    "complex_product": "z * z[::-1]",
    "magnitude": "np.abs(z)",
    "phase": "np.exp(1j * x)",
    "threshold": "(grey > 128) * np.uint8(255)",
    "polynomial": "np.polyval(taps[:6], x)",
    # Reductions
    "total": "x.sum()",
    "largest": "f.max()",
    "position": "x.argmax()",
    "byte_position": "grey.argmin(1)",
    "column_position": "a.argmax(0)",
    "column_means": "a.mean(0)",
    "deviation": "a.std(1)",
    "any": "(x > 0).any()",
    "all_rows": "(a > -9).all(1)",
    "count": "np.count_nonzero(mask)",
    "bool_sum": "mask.sum()",
    "byte_sum": "grey.sum()",
    "colour_means": "image.mean((0, 1))",
    "nan_mean": "np.nanmean(holes, 0)",
    "centroid": "p.sum(0)",
    "lengths": "np.linalg.norm(p, axis=1)",
    "equal": "np.array_equal(i, i + 0)",
    "close": "np.allclose(x, y)",
    "middle_axis": "volume.max(1)",
    "trace": "np.trace(a)",
    # Along an axis
    "running_sum": "np.cumsum(x)",
    "running_columns": "np.cumsum(a, 0)",
    "running_maximum": "np.maximum.accumulate(f)",
    "running_count": "np.cumsum(mask)",
    "difference": "np.diff(a, axis=1)",
    "gradient": "np.gradient(a)[0]",
    "filter": "np.convolve(x, taps, 'same')",
    # Products
    "dot": "x @ y",
    "matrix_vector": "a @ v",
    "vector_matrix": "v @ a",
    "product": "square @ square",
    "transposed_product": "tall.T @ wide",
    "integer_product": "counts @ counts",
    "small_products": "stack @ stack",
    "rotation": "p @ square[:3, :3]",
    "luminance": "image @ np.array([0.299, 0.587, 0.114])",
    "outer": "np.outer(v, v)",
    "row_dots": "np.einsum('ij,ij->i', a, b)",
    "cross": "np.cross(p, q)",
    "covariance": "np.cov(tall.T)",
    "kronecker": "np.kron(square[:40, :40], square[:40, :40])",
    # Layout
    "transpose": "a.T.copy()",
    "transposed_sum": "a + b.T",
    "planes": "image.transpose(2, 0, 1).copy()",
    "mirror": "image[:, ::-1].copy()",
    "swap_colours": "image[..., ::-1].copy()",
    "every_other": "grey[::2, ::2].copy()",
    "upsampling": "grey.repeat(2, 0).repeat(2, 1)",
    "join": "np.concatenate([x, y])",
    "columns": "np.stack([x, y], 1)",
    "tile": "np.tile(short, 2000)",
    "roll": "np.roll(a, 1, 1)",
    "pad": "np.pad(a, 2, 'reflect')",
    "triangle": "np.triu(a)",
    "zeros": "np.zeros_like(a)",
    # Indices, masks and tables
    "gather": "x[i]",
    "take_rows": "a[rows]",
    "take_columns": "a[:, rows]",
    "lookup": "short[grey]",
    "selection": "x[mask]",
    "nonzero": "np.flatnonzero(mask)",
    "one_hot": "np.eye(10)[j[:200_000] % 10]",
    "bincount": "np.bincount(j, minlength=1000)",
    "histogram": "np.histogram(x, 100, (-4, 4))[0]",
    "search": "np.searchsorted(np.linspace(-4, 4, 1000), x)",
    "interpolation": "np.interp(x, np.linspace(-4, 4, 1000), short)",
    "membership": "np.isin(i, j[:3000])",
    # Libraries, and little work
    "sort": "np.sort(f)",
    "median": "np.median(a, 1)",
    "spectrum": "np.abs(np.fft.rfft(a))",
    "short_formula": "np.exp(-short * short / 2) * 0.4",
    "short_mean": "short.mean()",
    "short_dot": "short @ short",
}


def function_of(line: str, module: ModuleType = np) -> Callable:
    names = [name for name in DATA if re.search(rf"(?<![\w.']){name}(?![\w'])", line)]
    return eval(f"lambda {', '.join(names)}: {line}", {"np": module, "__name__": __name__})


def _program(line: str) -> Program:
    fn = function_of(line)
    return Program("everyday", fn, lambda r: tuple(DATA[n](r) for n in fn.__code__.co_varnames))


PROGRAMS.update({name: _program(line) for name, line in LINES.items()})
