"""How large terms are."""

from collections.abc import Sequence

from eggtile.ir import tensor as ir
from eggtile.ir.graph import postorder
from eggtile.ir.sized import fixed
from eggtile.ir.tensor import Tensor


def work(roots: Sequence[Tensor]) -> int:
    """What evaluating them costs, in elements. A product counts a 256th of its terms too."""
    total = 0
    for t in postorder(roots, lambda t: t.args):
        total += fixed(t.size)
        if isinstance(t.op, ir.Matmul):
            total += fixed(t.size * t.args[0].shape[-1]) // 256
    return total
