"""Whether a program whose loops were rewritten keeps its results, by interpreting it both ways.

Under `exact` it must keep every bit, on data with NaNs and infinities too. Otherwise it is tried on
small whole numbers, whose sums are exact in any order, and on ordinary data, to within rounding.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from eggtile.claims.values import Band, Sampler
from eggtile.claims.wording import array
from eggtile.extract.body import order_matters
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import FLOAT64, DType, NDArray, from_bits, kind
from eggtile.ir.graph import Graph
from eggtile.ir.interpret import evaluate
from eggtile.ir.signature import PASSED
from eggtile.ir.sized import all_fixed, typical
from eggtile.ir.tensor import Tensor

_ROUNDING = 1e-9  # of the largest result, or of 1
_APART = 3  # inputs, the smallest first, that each take a turn below and above all the others


def difference(
    before: Graph,
    after: Graph,
    checks: int,
    math: str,
    rng: np.random.Generator,
    bands: Sequence[Band] = (),
) -> list[str]:
    """In words, if any data shows one. With `bands`, some data lies in each of those."""
    if math == "exact" and any(map(order_matters, before.tensors)):
        math = "reorder"  # the order of a written sum is free in any class
    narrow = {t.dtype for t in before.tensors if kind(t.dtype) == "f" and t.dtype != FLOAT64}
    wide = [_widened(graph, narrow) for graph in (before, after)] if math != "exact" else []
    for data in _samples(before.inputs, math, rng, bands):
        results = _unequal(before, after, data, checks, math)
        if results and (not (wide and narrow) or _unequal(wide[0], wide[1], data, checks, math)):
            return [", ".join(f"{name} = {array(x)}" for name, x in data.items()), results]
    return []


def _unequal(
    before: Graph, after: Graph, data: Mapping[str, NDArray], checks: int, math: str
) -> str:
    want, got = (_until_failure(evaluate(g.outputs, data), checks) for g in (before, after))
    for number, (a, b) in enumerate(zip(want, got, strict=False)):
        if a.shape != b.shape or not _agree(a, b, math):
            results = f"the loop gives {array(a)}, and with the rule {array(b)}"
            return f"for result {number} of {len(want)}, {results}"
    return ""


def _until_failure(outputs: list[NDArray], checks: int) -> list[NDArray]:
    """The results, or else the number and the witness of the first check that has failed."""
    results = len(outputs) - checks
    failures = [np.array([n, x]) for n, x in enumerate(outputs[results:]) if x != PASSED]
    return failures[:1] or outputs[:results]


def _widened(graph: Graph, narrow: Collection[DType]) -> Graph:
    """With float64 for these dtypes, so that a difference that is left is not their rounding."""
    new: dict[Tensor, Tensor] = {}
    for t in graph.tensors:
        if t.dtype in narrow and isinstance(t.op, ir.Scalar):
            new[t] = build.scalar(float(from_bits(t.op.bits, t.dtype)), FLOAT64)
        else:
            dtype = FLOAT64 if t.dtype in narrow else t.dtype
            new[t] = replace(t, args=tuple(new[a] for a in t.args), dtype=dtype)
    return Graph.of([new[t] for t in graph.inputs], [new[t] for t in graph.outputs])


def _samples(
    inputs: Sequence[Tensor], math: str, rng: np.random.Generator, bands: Sequence[Band]
) -> Iterator[dict[str, NDArray]]:
    named = {t.op.name: t for t in inputs if isinstance(t.op, ir.Input)}
    for style in ("whole", "ordinary", "special")[: 2 if math == "fast" else 3]:
        yield {name: _sample(t, style, rng) for name, t in named.items()}
    if not bands:
        return
    if math != "fast":  # a short loop may read too little of an array to meet just two
        yield {name: _sample(t, "riddled", rng) for name, t in named.items()}
    low, high = bands[0], bands[-1]
    choices = [dict.fromkeys(named, band) for band in bands]
    for name in sorted(named, key=lambda name: typical(named[name].size))[:_APART]:
        choices += (dict.fromkeys(named, a) | {name: b} for a, b in ((low, high), (high, low)))
    for choice in choices:
        yield {
            name: Sampler(rng).within(all_fixed(t.shape), t.dtype, choice[name])
            for name, t in named.items()
        }


def _sample(t: Tensor, style: str, rng: np.random.Generator) -> NDArray:
    shape = all_fixed(t.shape)
    if kind(t.dtype) == "b":
        return np.asarray(rng.random(shape) < 0.5)
    x = np.array(rng.integers(-3, 4, shape)).astype(t.dtype)
    if kind(t.dtype) == "f" and style == "ordinary":
        x = np.array(rng.standard_normal(shape), t.dtype)
    if kind(t.dtype) == "f" and style == "special" and shape:
        x.flat[rng.integers(x.size // 4, x.size, 2)] = np.nan, np.inf
    if kind(t.dtype) == "f" and style == "riddled" and shape:
        x.flat[2::3] = np.nan
    return x


def _agree(a: NDArray, b: NDArray, math: str) -> bool:
    if kind(a.dtype) != "f":
        return bool((a == b).all())
    with np.errstate(all="ignore"):
        a, b = a.astype(FLOAT64), b.astype(FLOAT64)
        scale = 0 if math == "exact" else _ROUNDING * np.abs(a[np.isfinite(a)]).max(initial=1)
        close = (a == b) | (np.isnan(a) & np.isnan(b)) | (np.abs(a - b) <= scale)
    return bool((close | (~np.isfinite(a) & (math == "fast"))).all())
