"""Matrix products, and determinants."""

from typing import Any

import numpy as np

from eggtile.frontends.onnx.agreement import aligned, conformed
from eggtile.frontends.onnx.table import cast, operator, rounded_once, wide
from eggtile.ir.dims import Dim


@operator("MatMul")
def matmul(a: Any, b: Any) -> Any:
    a, b = aligned(a, b, skip=2)
    depth = -min(b.ndim, 2)
    if isinstance(b._shape[depth], Dim):
        b = conformed(b, depth, a._shape[-1])
    return cast(conformed(a, -1, b._shape[depth]) @ b, a.dtype)


@operator("Gemm")
def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Any:
    y = matmul(wide(a.mT if transA else a), wide(b.mT if transB else b))
    y = y if alpha == 1 else y * alpha
    if c is not None and beta != 0:
        y, c = aligned(y, wide(c))
        y = y + (c if beta == 1 else c * beta)
    return cast(y, a.dtype)


@operator("Det")
@rounded_once
def det(x: Any) -> Any:
    return np.linalg.det(conformed(x, -1, x._shape[-2]))


@operator("Einsum")
def einsum(*operands: Any, equation: str) -> Any:
    return cast(np.einsum(equation.replace(" ", ""), *operands), operands[0].dtype)
