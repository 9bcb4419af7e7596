"""The steps of an ill-conditioned program. Each adds one or a few, from the matrix `x`."""

import ml_dtypes
import numpy as np

from fuzz.accuracy import data
from fuzz.programs.values import require

_MEASURED = "measured"  # in place of a law


def _step(g, text, *operands):
    return g.step(_MEASURED, text, *operands)


def _size(x):
    return abs(x.wide[np.isfinite(x.wide)]).max(initial=0)


def _fresh(g, x, shape, styles=data.STYLES, unit=None):
    """An operand to multiply `x` by."""
    style, smallness, dtype = g.one(*styles), g.smallness(x.dtype), g.mixed(x)
    unit = unit or g.unit(dtype, _size(x))
    return g.drawn_leaf(shape, dtype, lambda s: style(g.rng, s, smallness), unit)


def _near(g, x):
    """An operand that differs from `x` only in its last digits."""
    smallness = g.smallness(x.dtype)

    def make(shape):
        return np.resize(x.wide, shape) * (1 + smallness * g.rng.standard_normal(shape))

    return g.drawn_leaf(x.shape, x.dtype, make, 1.0)


def _factor(g, x, on_left=False):
    """A matrix to multiply `x` by. Half of them nearly cancel it, or the factor before."""
    depth, n = x.shape[not on_left], g.extent()
    shape = (n, depth) if on_left else (depth, n)
    if g.flag():
        return _fresh(g, x, shape)
    last = [v for v in g.inputs if v.ndim == 2 and v.shape[not on_left] == depth][-1:]
    other, smallness = g.one(x, *last).wide, g.smallness(x.dtype)
    require(np.isfinite(other).all())

    def make(wanted):
        if wanted != shape:  # at other sizes of the named dimensions
            return data.correlated(g.rng, wanted, smallness)
        found = data.cancelling(g.rng, other.T if on_left else other, n, smallness)
        return found.T if on_left else found

    return g.drawn_leaf(shape, x.dtype, make, g.unit(x.dtype, _size(x)))


def _matmul(g, a, b):
    require(a.size * b.shape[-1] <= 100 * g.max_size)
    return _step(g, "{0} @ {1}", a, b)


def _product(g, x):
    if g.chance(0.3):
        return _matmul(g, _factor(g, x, on_left=True), x)
    return _matmul(g, x, _factor(g, x))


def _scaled(g, x):
    """By a number, or by one for each row or column, of which one may be 0."""
    sign, unit = g.one("*", "/"), g.unit(x.dtype, _size(x))
    unit = unit if sign == "*" else 1 / unit
    if g.chance(0.3):
        return _step(g, f"{{0}} {sign} {1.3 * unit:.3g}", x)
    shape = g.one((), x.shape[-1:], (x.shape[0], 1))
    if shape and g.chance(0.15):
        spread = g.drawn_leaf(shape, x.dtype, lambda s: np.arange(np.prod(s)).reshape(s), 1.0)
        bound = f"{_size(x):.3g}"
        return _step(g, f"np.clip({{0}}, -{bound}, {bound})", _step(g, "{0} / {1}", x, spread))
    scale = _fresh(g, x, shape, (data.positive, data.graded), unit)
    return _step(g, f"{{0}} {sign} {{1}}", x, scale)


def chain(g, x):
    for _ in range(g.one(2, 2, 3)):
        x = _product(g, _step(g, "{0}.T", x) if g.chance(0.1) else x)


def scaled_product(g, x):
    factor = _factor(g, x)
    x, factor = (
        _scaled(g, y) if y not in g.constants and g.chance(0.6) else y for y in (x, factor)
    )
    y = _matmul(g, x, factor)
    if g.flag():
        _scaled(g, y)


def gram(g, x):
    x = _product(g, x) if g.chance(0.7) else x
    require(x.size * max(x.shape) <= 100 * g.max_size)
    y = _step(g, g.one("{0}.T @ {0}", "{0} @ {0}.T"), x)
    if g.chance(0.3):
        _step(g, "np.sqrt(np.diagonal({0}))", y)


def low_rank(g, x):
    """A matrix plus a thin product, on one side of a product. The two terms may cancel."""
    rows, columns, rank = x.shape[1], g.extent(), g.one(1, 2, 8)
    u = g.leaf((rows, rank), x.dtype, False)
    low = _matmul(g, u, _fresh(g, u, (rank, columns)))
    base = _near(g, low) if g.flag() else _fresh(g, low, low.shape, unit=_size(low))
    _matmul(g, x, _step(g, g.one("{0} - {1}", "{1} - {0}", "{0} + {1}"), base, low))


def difference(g, x):
    """Of two products that share a factor, or a product of a difference."""
    a = _factor(g, x)
    b = _near(g, a)
    if g.flag() or (a in g.constants and b in g.constants):
        _step(g, "{0} - {1}", _matmul(g, x, a), _matmul(g, x, b))
    else:
        _matmul(g, x, _step(g, "{0} - {1}", a, b))


def structured(g, x):
    """Times a diagonal, permutation or padded matrix, an outer product or a Kronecker product."""
    on_left = g.flag()
    n = x.shape[not on_left]
    kind = g.one("diag", "pad", "outer", "kron", "permutation")
    if kind == "diag":
        factor = _step(g, "np.diag({0})", _fresh(g, x, (n,)))
    elif kind == "permutation":
        require(n not in g.symbols)
        scales = g.rng.uniform(0.5, 2, n) if g.flag() else np.ones(n)
        factor = g.drawn_leaf((n, n), x.dtype, lambda _: g.rng.permutation(np.diag(scales)), 1.0)
    elif kind == "pad":
        require(n > 2 and n not in g.symbols)
        inner = _fresh(g, x, (n // 2, n // 2))
        factor = _step(g, f"np.pad({{0}}, (1, {n - n // 2 - 1}))", inner)
    elif kind == "outer":
        u, v = _fresh(g, x, (n,)), _fresh(g, x, (g.extent(),))
        factor = _step(g, "np.outer({0}, {1})", *((v, u) if on_left else (u, v)))
        if g.chance(0.3):
            _step(g, "{0}.sum()", factor)
    else:
        require(n not in g.symbols and n % 4 == 0 and n <= 130)
        a, b = (_fresh(g, x, (side, side)) for side in (4, n // 4))
        factor = _step(g, "np.kron({0}, {1})", a, b)
    _matmul(g, *((factor, x) if on_left else (x, factor)))


def part(g, x):
    """Of which little is kept, or that is a vector."""
    x = _product(g, _product(g, x) if g.flag() else x)
    if g.flag():
        x = _scaled(g, x)
    cuts = ("{0}[-1:]", "{0}[:, ::3]", "{0}[::2, :1]", "np.diagonal({0})", "np.trace({0})")
    y = _step(g, g.one(*cuts, "{0}[0]", "{0}[:, 0]"), x)
    if y.ndim == 2 and g.flag():
        _product(g, y)
    elif y.ndim == 1 and g.flag():
        _step(g, "{0}.sum()", y)


def box(g, x):
    require(min(x.shape) >= 8 and not any(n in g.symbols for n in x.shape))
    sides = g.one(4, 5, 8), g.one(4, 7)
    boxes = f"windows({{0}}, {sides})" + g.one("", "", "[::2, ::-1]", "[1:, ::3]")
    if g.chance(0.3):
        weights = _step(g, "np.outer({0}, {1})", *(_fresh(g, x, (n,)) for n in sides))
        _step(g, f"({boxes} * {{1}}).sum((-1, -2))", x, weights)
    else:
        boxes += g.one("", "", "[..., ::2, :]", "[..., ::-1]")
        _step(g, f"{boxes}.{g.one('sum', 'mean', 'max')}((-1, -2))", x)


def two_vectors(g, x):
    """That meet one matrix, and may nearly cancel."""
    on_left = g.flag()
    u = _fresh(g, x, (x.shape[not on_left],))
    pair = u, _near(g, u) if g.flag() else _fresh(g, x, u.shape)
    products = (_step(g, "{0} @ {1}", *((v, x) if on_left else (x, v))) for v in pair)
    _step(g, g.one("{0} + {1}", "{0} - {1}", "np.maximum({0}, {1})"), *products)


def differenced(g, x):
    """A field far from zero, whose differences are exact; and then a product, sum or scale."""
    (m, n), level = x.shape, 1 / (16 * float(ml_dtypes.finfo(x.dtype).eps))
    require(m > 1)
    field = g.drawn_leaf((m, n), x.dtype, lambda s: level + g.rng.standard_normal(s), 1.0)
    weights = g.drawn_leaf((g.extent(), m), x.dtype, lambda s: data.differences(g.rng, s), 1.0)
    y = _matmul(g, weights, field)
    g.one(_product, _product, _scaled, lambda g, y: _step(g, "{0}.sum(1, keepdims=True)", y))(g, y)


def centred(g, x):
    """Less its mean, which a projection may take; and then its covariance."""
    n = x.shape[0]
    if g.flag() and n not in g.symbols:
        ones = g.drawn_leaf((n, 1), x.dtype, np.ones, 1.0)
        eye = g.drawn_leaf((n, n), x.dtype, lambda s: np.eye(n), 1.0)
        require(ones not in g.constants)
        mean = _step(g, f"{{0}} / {n}", _step(g, "{0} @ {0}.T", ones))
        z = _matmul(g, _step(g, "{0} - {1}", eye, mean), x)
    else:
        z = _step(g, "{0} - {1}", x, _step(g, "{0}.mean(0)", x))
    require(z.size * z.shape[1] <= 100 * g.max_size)
    _step(g, g.one("{0}.T @ {0}", "({0} * {0}).mean(0)"), z)


def total(g, x):
    x = g.one(_product, _scaled, lambda g, x: x)(g, x)
    name = g.one("sum", "sum", "mean", "var", "cumsum")
    _step(g, f"{{0}}.{name}({g.one(0, 1)}{', keepdims=True' * (name != 'cumsum')})", x)


def spread(g, x):
    """Along a long axis that is far from zero, and drifts, or starts with an outlier."""
    shape, axis = g.fitted([x.shape[0], g.one(g.extent(), 1100, 5000)]), g.one(0, 1)
    level, slope = g.one(0, 1, 1 / g.smallness(x.dtype)), g.one(0, 0, 3, -1000)
    first = g.one(0, 0, -level, 1000)

    def make(shape):
        along = np.linspace(0, 1, shape[axis]).reshape(-1, *[1] * (1 - axis))
        return level + g.rng.standard_normal(shape) + slope * along + first * (along == 0)

    y = g.drawn_leaf(shape if axis else shape[::-1], x.dtype, make, 1.0)
    if g.flag():
        _step(g, f"{{0}}.{g.one('var', 'std')}({g.one(axis, axis, None)})", y)
        return
    centred = _step(g, "{0} - {1}", y, _step(g, f"{{0}}.mean({axis}, keepdims=True)", y))
    squares = _step(g, f"({{0}} ** 2).mean({axis}, keepdims=True)", centred)
    _step(g, "{0} / np.sqrt({1} + 1e-3)", centred, squares)


def factors(g, x):
    """Large and small ones take turns, so that their running product stays in range."""
    size = 2.0 ** g.random.uniform(1, data.exponent_range(x.dtype)[1] / 2)

    def make(shape):
        return np.resize([size, 1 / size], shape[-1]) * g.rng.uniform(0.99, 1.01, shape)

    y = g.leaf(x.shape, x.dtype, False, lambda shape, _: make(shape).astype(x.dtype))
    _step(g, "{0}.prod(-1, keepdims=True)", y)


def _scores(g, shape, dtype):
    """Far from 0, rising along each row, or with a part masked."""
    top = 2.0 ** data.exponent_range(dtype)[1]
    level, slope = g.one(0, 0, 50, -1000, -top), g.one(0, 0.01, 3, 60, -60, 1000)
    masked, share = g.one(0, -1000, -top), g.random.random()

    def make(shape, _):
        along = np.linspace(0, 1, shape[-1])
        scores = g.one(0.01, 1, 10) * g.rng.standard_normal(shape) + slope * along + level
        return (scores + masked * (along < share)).astype(dtype)

    return g.leaf(shape, dtype, False, make)


def softmax(g, x):
    """Its weights meet values of any size, and so may their products."""
    scores = _scores(g, g.fitted([x.shape[0], g.one(g.extent(), 1100, 5000)]), x.dtype)
    top = _step(g, "{0}.max(-1, keepdims=True)", scores)
    e = weights = _step(g, "np.exp({0})", _step(g, "{0} - {1}", scores, top))
    total = _step(g, "{0}.sum(-1, keepdims=True)", e)
    if early := g.flag():
        weights = _step(g, "{0} / {1}", e, total)
    for _ in range(g.one(0, 0, 1, 2)):
        # They are largest where the weights are least.
        sizes = np.maximum(e.wide.max(0), 2.0 ** data.exponent_range(e.dtype)[0]) ** -g.one(0, 0.9)
        factor = g.drawn_leaf(sizes.shape, g.mixed(e), lambda s, n=sizes: np.resize(n, s), 1.0)
        weights = _step(g, "{0} * {1}", weights, factor)
    if g.flag():
        y = _step(g, "{0}.sum(-1, keepdims=True)", weights)
    else:
        y = _matmul(g, weights, _fresh(g, weights, (e.shape[1], g.one(1, 8, 24))))
    if not early:
        _step(g, "{0} / {1}", y, total)


def _of_matrices(draw):
    def guarded(g, x):
        require(x.ndim == 2 and x.size)
        draw(g, x)

    return guarded


_WEIGHTS = {
    chain: 3,
    scaled_product: 3,
    gram: 2,
    low_rank: 2,
    difference: 1,
    structured: 2,
    part: 2,
    box: 0.7,
    two_vectors: 0.5,
    differenced: 2,
    centred: 1,
    total: 2,
    spread: 1,
    factors: 0.3,
    softmax: 3,
}
DRAWS = {_of_matrices(draw): weight for draw, weight in _WEIGHTS.items()}
