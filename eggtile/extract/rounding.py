"""Where 16-bit floats are rounded. Kernels compute them in float32.

It takes a graph and the tensors that kernels write, and gives the tensors to round. In float16's
`(a * b) + c`, NumPy rounds the product and the sum, and so do we. Under "fast", only the sum is
rounded, as it is stored.
"""

from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import HALVES
from eggtile.ir.graph import Graph
from eggtile.ir.ops import EXACT
from eggtile.ir.tensor import Tensor


def to_round(graph: Graph, written: set[Tensor], math: str) -> set[Tensor]:
    """Under "fast", those that are stored or feed a product, so that every reader sees the same;
    and those that they are picked from, as an element of a view or a maximum is."""
    if math != "fast":
        return {t for t in graph.tensors if t.dtype in HALVES and not _is_exact(t)}
    rounded = set(written)
    for t in reversed(graph.tensors):
        if isinstance(t.op, ir.Matmul):
            rounded.update(t.args)
            rounded.update(filter(None, map(build.narrow_source, t.args)))
        elif t in rounded and _only_picks(t):
            rounded.update(t.args)
    return {t for t in rounded if t.dtype in HALVES}


def _only_picks(t: Tensor) -> bool:
    if isinstance(t.op, ir.Reduce):
        return t.op.function in ("maximum", "minimum")
    return isinstance(t.op, ir.View | ir.Reshape | ir.Update | ir.Gather)


def _is_exact(t: Tensor) -> bool:
    return isinstance(t.op, ir.Map | ir.Reduce | ir.Scan) and t.op.function in EXACT
