"""Matrix products. Those of 16-bit floats accumulate in float32."""

from typing import Any

from eggtile.frontends.torch.table import defines, to, wide


@defines("mm bmm mv dot _int_mm")
def product(a: Any, b: Any, out_dtype: Any = None, *, like: Any) -> Any:
    dtype = wide(like).dtype
    return to(a, dtype) @ to(b, dtype)


@defines("addmm.default addmv baddbmm.default")
def add_product(x: Any, a: Any, b: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """With a `beta` of 0, not even a NaN in `x` shows."""
    y = wide(a) @ wide(b)
    y = y if alpha == 1 else y * to(alpha, y.dtype)
    if beta == 0:
        return y
    return y + (wide(x) if beta == 1 else wide(x) * to(beta, y.dtype))


@defines("addbmm")
def add_products(x: Any, a: Any, b: Any, **factors: Any) -> Any:
    batch, rows, depth = a.shape
    left = a.swapaxes(0, 1).reshape(rows, batch * depth)
    return add_product(x, left, b.reshape(batch * depth, b.shape[2]), **factors)
