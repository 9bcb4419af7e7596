"""A product of complex matrices, as real ones.

In general that is four products of planes, or two if one factor was real before it was promoted.
With a vector, the time goes on reading the matrix. So one that lies interleaved is read as it lies,
as a real matrix with rows twice as long.
"""

from eggtile.frontends import pairs
from eggtile.ir import build
from eggtile.ir.tensor import Tensor, View


def complex_matmul(a: Tensor, b: Tensor) -> Tensor:
    (p, q), (r, s) = pairs.parts(a), pairs.parts(b)
    if pairs.known(q) == 0:
        return pairs.pair(build.matmul(p, r), build.matmul(p, s))
    if pairs.known(s) == 0:
        return pairs.pair(build.matmul(p, r), build.matmul(q, r))
    if (thin := _with_vector(a, b)) is not None:
        return thin
    if (thin := _with_vector(build.matrix_transpose(b), build.matrix_transpose(a))) is not None:
        return build.matrix_transpose(thin)
    real = build.map_("subtract", build.matmul(p, r), build.matmul(q, s))
    return pairs.pair(real, build.map_("add", build.matmul(p, s), build.matmul(q, r)))


def _with_vector(a: Tensor, b: Tensor) -> Tensor | None:
    """If the rows of one factor lie interleaved, and the other is a vector."""
    if b.shape[-1] == 1 != a.shape[-2] and _has_interleaved_rows(a):
        r, s = pairs.parts(build.matrix_transpose(b))
        columns = pairs.pair(r, build.map_("negative", s)), pairs.pair(s, r)
        both = build.concatenate([*map(pairs.as_floats, columns)], b.rank - 2)
        return pairs.from_floats(build.matmul(pairs.as_floats(a), build.matrix_transpose(both)))
    if a.shape[-2] == 1 != b.shape[-1] and _has_interleaved_rows(b):
        rows = pairs.as_floats(b)
        (pr, ps), (qr, qs) = (
            pairs.parts(pairs.from_floats(build.matmul(x, rows))) for x in pairs.parts(a)
        )
        return pairs.pair(build.map_("subtract", pr, qs), build.map_("add", ps, qr))
    return None


def _has_interleaved_rows(z: Tensor) -> bool:
    real = pairs.part(z, 0)
    if build.viewed(z).op != pairs.FROM_INTERLEAVED or not isinstance(real.op, View):
        return False
    return [row[-1] for row in real.op.map.steps[-2:]] == [1, 0]
