"""Programs with named dimensions, for every stage to run at many sizes against NumPy."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view as windows

from eggtile.frontends import tensor
from eggtile.frontends.declarations import parse
from eggtile.ir import dims

SIZES = (0, 1, 2, 3, 7, 33)

_rng = np.random.default_rng(0)
W, V, TABLE = (_rng.standard_normal(s).astype("float32") for s in [(8, 20), (20, 8), (40, 8)])


@dataclass(frozen=True)
class Case:
    """`fn` takes the inputs by name. One whose name starts with "i" is int64, from -1 to 1."""

    name: str
    fn: Callable
    shapes: dict
    dtype: str = "float32"

    def dtype_of(self, input):
        return "int64" if input.startswith("i") else self.dtype

    @property
    def extents(self):
        return {
            input: tuple(parse(n) if isinstance(n, str) else n for n in shape)
            for input, shape in self.shapes.items()
        }

    @property
    def names(self):
        return sorted({x for shape in self.extents.values() for n in shape for x in dims.names(n)})

    def expression(self):
        return self.fn(**{k: tensor(k, s, self.dtype_of(k)) for k, s in self.shapes.items()})

    def data(self, sizes, seed=0):
        """The inputs by name, given a size for each of `names`."""
        rng, made = np.random.default_rng(seed), {}
        for input, declared in self.extents.items():
            shape, dtype = [dims.evaluate(n, sizes) for n in declared], self.dtype_of(input)
            if np.dtype(dtype).kind == "f":
                made[input] = rng.standard_normal(shape).astype(dtype)
            else:
                top = 1 if input.startswith("i") else 9
                made[input] = rng.integers(-top, top + 1, shape).astype(dtype)
        return made

    def wanted(self, data):
        """NumPy's results as a tuple, or None if it raises at these sizes."""
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                results = self.fn(**{k: x.copy() for k, x in data.items()})
            except (ValueError, IndexError, ArithmeticError):
                return None
        return tuple(map(np.asarray, results if isinstance(results, tuple) else [results]))

    def sizes(self):
        """Each of `SIZES` for all the names at once, and for each name beside other sizes."""
        names = self.names
        found = [
            tuple(SIZES[(i + j * shift) % len(SIZES)] for j in range(len(names)))
            for shift in (0, 1, 3, 5)
            for i in range(len(SIZES))
        ]
        return [dict(zip(names, sizes, strict=True)) for sizes in dict.fromkeys(found)]


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-3)


def causal(q, k, v):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    return softmax(np.where(np.tri(q.shape[1], dtype=bool, like=q), scores, -np.inf)) @ v


def cached(q, past):
    keys = np.concatenate([past, q])
    seen = np.tri(q.shape[0], keys.shape[0], past.shape[0], dtype=bool, like=q)
    return softmax(np.where(seen, q @ keys.T, -np.inf)) @ keys, keys


def heads(x):
    batch, seq, _ = x.shape
    h = x.reshape(batch, seq, 2, 4).transpose(0, 2, 1, 3)
    return (h @ h.mT @ h).transpose(0, 2, 1, 3).reshape(batch, seq, 8)


def rotary(x):
    angle = np.arange(x.shape[0], dtype="float32", like=x)[:, None] * W[0, :4]
    a, b = np.split(x, 2, axis=-1)
    return np.hstack([a * np.cos(angle) - b * np.sin(angle), a * np.sin(angle) + b * np.cos(angle)])


def stencil(x):
    y = x.copy()
    y[1:-1, 1:-1] = (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]) / 4
    return y


def interleave(x, y):
    z = np.zeros_like(x, shape=(2 * x.shape[0], 3))
    z[::2], z[1::2] = x, y[::-1]
    return z


def overwrite_tail(x, y):
    z = x * 2
    z[x.shape[0] - y.shape[0] :] += y
    return z


def convolve(x):
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1)))
    return np.einsum("bhwij,ij->bhw", windows(padded, (3, 3), (1, 2)), W[:3, :3])


def deposits(x, i):
    rows, cells = x.copy(), np.zeros_like(x)
    np.add.at(rows, i, x[i] * 2)
    cells[:, i] = 1 + i
    return rows, cells


def masked(x, y):
    x = x.copy()
    x[y > 0] *= np.sqrt(y[y > 0])[:, None]
    return x, x[x > 0].sum(), np.bincount((y > 0).astype("int64"), minlength=x.shape[1] + 2)


def _case(name, fn, dtype="float32", **shapes):
    return Case(name, fn, shapes, dtype)


CASES = [
    _case("elementwise", lambda x, y: np.tanh(x) * y + 1, x=("n",), y=("n",)),
    _case("broadcast", lambda x, y, z: x * y + z, x=("m", "n"), y=("n",), z=("m", 1)),
    _case("outer", lambda x, y: np.subtract.outer(x, y), "float64", x=("m",), y=("n",)),
    _case("transpose", lambda x, y: x.T + y, x=("m", "n"), y=("n", "m")),
    _case("sums", lambda x: (x.sum(0), x.sum(1), x.sum()), x=("m", "n")),
    _case("integers", lambda x: (x.sum(1), (x > 0).any(0), (x > -9).all()), "int32", x=("m", "n")),
    _case("extremes", lambda x: (x.max(1), x.min(0, initial=0.5)), x=("m", "n")),
    _case("argmax", lambda x: (x.argmax(1), x.argmin()), x=("m", "n")),
    _case("moments", lambda x: (x.mean(0), x.std(1), x.var(ddof=1)), "float64", x=("m", "n")),
    _case("half-mean", lambda x: x.mean(1), "float16", x=(3, "n")),
    _case("masked-mean", lambda x, y: x.mean(1, where=y > 0), x=("m", "n"), y=("n",)),
    _case("cumsum", lambda x: (x.cumsum(0), x.cumsum(1), x.cumsum()), "int32", x=("m", "n")),
    _case("softmax", softmax, x=("m", "n")),
    _case("layer-norm", layer_norm, x=("batch", "seq", 8)),
    _case("matmul", lambda x, y: x @ y, x=("m", "k"), y=("k", "n")),
    _case("vectors", lambda x, y: (x @ y, y @ y), "float64", x=("m", "k"), y=("k",)),
    _case("gram", lambda x: x.T @ x, x=("n", 5)),
    _case("mlp", lambda x: np.maximum(x @ W, 0) @ V + x, x=("batch", "seq", 8)),
    _case("flat-rows", lambda x: x.reshape(-1, 8) @ W, x=("batch", "seq", 8)),
    _case("einsum", lambda x, y: np.einsum("bik,kj,bil->jl", x, y, x), x=("b", "n", 3), y=(3, "m")),
    _case("causal", causal, q=("b", "seq", 8), k=("b", "seq", 8), v=("b", "seq", 4)),
    _case("cached", cached, q=("seq", 8), past=("past", 8)),
    _case("heads", heads, x=("batch", "seq", 8)),
    _case("rotary", rotary, x=("seq", 8)),
    _case("positions", lambda x: x + np.asarray(TABLE, like=x)[: x.shape[1]], x=("b", "seq", 8)),
    _case("embedding", lambda i: np.asarray(TABLE, like=i)[i].sum(1), i=("batch", "seq")),
    _case("gather", lambda x, i: x[i], x=("n", 3), i=("m",)),
    _case("scatter", deposits, x=("n", "k"), i=("m",)),
    _case("masked", masked, x=("m", "n"), y=("m",)),
    _case("labels", lambda x, i: x[np.arange(x.shape[0], like=x), i], x=("m", "n"), i=("m",)),
    _case("scaled", lambda x: x / x.shape[0] + x.shape[1] ** 0.5 * x, x=("m", "n")),
    _case("sizes", lambda x: (x + x.size, np.sqrt(math.prod(x.shape))), "int32", x=("m", "n")),
    _case("unflatten", lambda x, y: x.reshape(y.shape) * y, x=("m * n",), y=("m", "n")),
    _case("ravel", lambda x: x.T.ravel(), x=("m", "n")),
    _case("pairs", lambda x: x.reshape(-1, 2).sum(1), x=("n",)),
    _case("even", lambda x: x[::2] * x[1::2], x=("2 * n", 3)),
    _case("strided", lambda x: (x[::2], x[1::3, ::-1], x[::-2]), x=("m", "n")),
    _case("halves", lambda x: (x[: x.shape[0] // 2], x[x.shape[0] // 2 :] * 2), x=("n", 2)),
    _case("difference", lambda x: x[1:] - x[:-1], x=("n", 4)),
    _case("ends", lambda x: x[:, -1] + x[:, 0] * x[:, 2], x=("batch", "seq", 4)),
    _case("shifted", lambda x: np.concatenate([x[1:], W[0, :1]]), x=("n",)),
    _case("tail", overwrite_tail, x=("past + seq", 4), y=("seq", 4)),
    _case("stencil", stencil, x=("m", "n")),
    _case("interleave", interleave, x=("n", 3), y=("n", 3)),
    _case("join", lambda x, y: np.hstack([x, y, x]).sum(0), x=("b", "m"), y=("b", "n")),
    _case("stack", lambda x, y: np.stack([x, y, x * y], 1), x=("m", "n"), y=("m", "n")),
    _case("pad", lambda x: np.pad(x, ((1, 2), (0, -x.shape[1] % 4))), x=("m", "n")),
    _case("reflect", lambda x: np.pad(x, 2, "reflect"), x=("n",)),
    _case("convolve", convolve, x=("b", "h", "w")),
    _case("pool", lambda x: windows(x, 3, 0)[::2].max(-1), x=("n", 4)),
    _case("repeat", lambda x: (np.tile(x, (2, 1)), x.repeat(3, 1)), x=("m", "n")),
    _case("roll", lambda x: np.roll(x, x.shape[0] // 2, 0), x=("m", "n")),
    _case("square", lambda x: (np.triu(x, 1), np.trace(x)), x=("n", "n")),
]
