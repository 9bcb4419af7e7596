"""Runs of steps that the rules look for, and that single steps would seldom add up to."""

import itertools

import numpy as np

from fuzz.numpy.steps import COPY, arithmetic, divide, multiply, product, view
from fuzz.programs.bounds import JUMPS, MOVES, ROUNDS, SCANS, SELECTS, SMOOTH, SUMS
from fuzz.programs.generator import MAX_SIZE
from fuzz.programs.values import require


def _matmul(g, a, b):
    require(a.size * b.shape[-1] <= 100 * g.max_size)
    return multiply(g, "{0} @ {1}", a, b, a.shape[-1])


def _new(g, x, *shape):
    return g.leaf(shape, g.mixed(x))


def _recast(g, x):
    dtype = g.mixed(x)
    return x if dtype == x.dtype else g.step(ROUNDS, f"{{0}}.astype({dtype.name!r})", x)


def softmax(g, x):
    axis = g.one(-1, -1, g.axis(x))
    require(x.floating)
    top = g.step(SELECTS, f"{{0}}.max({axis}, keepdims=True)", x)
    e = g.step(SMOOTH, "np.exp({0})", g.step(ROUNDS, "{0} - {1}", x, top))
    e = _recast(g, e)
    total = g.step(SUMS, f"{{0}}.sum({axis}, keepdims=True)", e, terms=x.shape[axis])
    weights = divide(g, e, total)
    if g.chance(0.2):
        weights = g.step(ROUNDS, f"{{0}}.astype({g.one('float16', 'bfloat16')!r})", weights)
    if g.chance(0.7):
        product(g, weights)
    elif g.flag():
        weighted = g.step(ROUNDS, "{0} * {1}", g.one(e, weights), _new(g, x, *x.shape))
        g.step(SUMS, f"{{0}}.sum({axis})", weighted, terms=x.shape[axis])
    elif x.ndim > 1:
        divide(g, _matmul(g, e, _new(g, x, x.shape[-1], x.shape[-1])), total)


def attention(g, x):
    require(x.ndim > 1)
    keys = _new(g, x, *x.shape[:-2], g.extent(), x.shape[-1])
    require(x.size * keys.shape[-2] <= 100 * g.max_size)
    scores = g.step(ROUNDS, "{0} * 0.125", multiply(g, "{0} @ {1}.mT", x, keys, x.shape[-1]))
    softmax(g, g.step(MOVES, "np.tril({0})", scores) if g.chance(0.3) else scores)


def masked(g, x):
    """A mask on indices, as a constant or as traced ranges, and then a fold or a product."""
    n, m = g.random.randint(9, 50), g.random.randint(33, 90)
    x = g.one(g.leaf((n, m), x.dtype), _matmul(g, g.leaf((n, 3), x.dtype), g.leaf((3, m), x.dtype)))
    like, width = g.one("", ", like={0}"), g.one(4, 16, 25)
    i, j = f"np.arange({n}{like})[:, None]", f"np.arange({m}{like})"
    keep = g.one(
        f"({j} <= {i} + {g.one(0, -3, m - n)})",
        f"(abs({i} - {j}) < {width})",
        f"({i} // {width} == {j} // {width})",
        f"(({j} < 2) | ({j} > {i} + {width}))",
    )
    text = g.one(f"np.where({keep}, {{0}}, 0)", f"np.where(~{keep}, 0, {{0}})", f"{{0}} * {keep}")
    x = g.step(ROUNDS, text, x)
    if g.flag():
        product(g, g.one(x, g.step(MOVES, "{0}.T", x)))
    elif g.chance(0.7):
        g.step(SUMS, f"{{0}}.sum({g.one(0, 1, None)})", x, terms=x.size)


def normalise(g, x):
    axis = g.one(-1, -1, g.axis(x))
    mean, terms = f"{{0}}.mean({axis}, keepdims=True)", x.shape[axis]
    if g.chance(0.6):
        x = g.step(ROUNDS, "{0} - {1}", x, g.step(SUMS, mean, x, terms=terms))
    variance = g.step(SUMS, mean, g.step(ROUNDS, "{0} * {0}", _recast(g, x)), terms=terms)
    divide(g, x, g.step(SMOOTH, "np.sqrt({0} + 0.125)", variance))


def two_passes(g, x):
    """A reduction that reads another, along an axis that is long enough to stream."""
    shape = [*(min(n, 5) for n in x.shape[:1]), g.random.randint(8, 70)]
    x = g.one(x, g.leaf(g.one(shape, shape[::-1]), x.dtype))
    require(x.size > 0)
    axis = g.one(g.axis(x), g.axis(x), None)
    if x.floating and g.flag():
        mean = f"{{0}}.mean({axis}, keepdims=True)"
        centred = g.step(ROUNDS, "{0} - {1}", x, g.step(SUMS, mean, x, terms=x.size))
        g.step(SUMS, mean, g.step(ROUNDS, "{0} * {0}", centred), terms=x.size)
    else:
        g.step(JUMPS, f"{{0}}.{g.one('argmin', 'argmax')}({axis})", x)


def polynomial(g, x):
    """Term by term, in either order and with gaps; or with its coefficients along an axis."""
    require(x.floating and x.dtype.itemsize > 2)
    x, count = g.step(SMOOTH, "np.tanh({0})", x), g.one(3, 4, 6)
    c = g.leaf((count,), x.dtype)
    if g.chance(0.3):
        powers = g.step(
            SMOOTH, f"{{0}}[..., None] ** np.arange({count}, dtype={x.dtype.name!r})", x
        )
        g.step(SUMS, "{0}.sum(-1)", g.step(ROUNDS, "{0} * {1}", c, powers), terms=count)
        return
    total = None
    for k in range(count)[:: g.one(1, 1, 2, -1)]:
        factor = g.step(MOVES, f"{{0}}[{k}]", c)
        term = g.step(ROUNDS, "{0} * {1}", factor, g.step(SMOOTH, f"{{0}} ** {k}", x))
        total = (
            term if total is None else g.step(ROUNDS, g.one("{0} + {1}", "{0} - {1}"), total, term)
        )


def stencil(g, x):
    if g.chance(0.3):  # with enough rows for a stream to slide down
        x = g.leaf((*g.one((), (2,)), g.random.randint(38, 60), g.extent()), x.dtype)
    for _ in range(g.one(1, 2, 3)):
        lead = ":, " * (g.axis(x) % x.ndim)
        low, middle, high = (f"{{0}}[{lead}{span}]" for span in (":-2", "1:-1", "2:"))
        x = g.step(SCANS, f"{low} + 2 * {middle} + {high}", x, terms=3)


def chain(g, x):
    """Products of products, with scales and sums between them."""
    require(x.ndim > 1)
    for _ in range(g.one(2, 2, 3)):
        k, n = x.shape[-1], g.extent()
        factor = _new(g, x, k, n)
        if g.chance(0.15):
            factor = g.step(ROUNDS, "{0} * {1}", g.leaf((k, n), x.dtype, False), _new(g, x, n))
        if g.chance(0.25):
            rank = g.one(1, 2, 8)
            low = _matmul(g, g.leaf((k, rank), x.dtype, False), _new(g, x, rank, n))
            factor = g.step(ROUNDS, f"{{0}} {g.one('+', '-')} {{1}}", factor, low)
        if g.chance(0.3):
            scale = g.positive(x, *g.one((), (k,), (*x.shape[:-1], 1)))
            x = g.step(ROUNDS, g.one("{0} * {1}", "{1} * {0}", "{0} / {1}"), x, scale)
        y = _matmul(g, x, factor)
        if g.chance(0.15):
            y = _matmul(g, _new(g, x, g.extent(), y.shape[-2]), y)
        if g.chance(0.25):
            other = _matmul(
                g, *g.one((x, g.like(factor)), (g.leaf(x.shape, x.dtype, False), factor))
            )
            y = g.step(ROUNDS, f"{{0}} {g.one('+', '-')} {{1}}", y, other)
        x = arithmetic(g, y) if g.chance(0.2) else y
    if g.chance(0.3):
        g.step(SUMS, f"{{0}}.sum({g.one(-1, -2, (-2, -1))})", x, terms=x.size)


def gram(g, x):
    if g.flag():
        x = g.leaf((g.random.randint(20, 70), g.random.randint(20, 70)), x.dtype)
    require(x.ndim > 1 and x.size * max(x.shape) <= 100 * g.max_size)
    multiply(g, g.one("{0} @ {1}.mT", "{0}.mT @ {1}"), x, x, max(x.shape[-2:]))


def large(g, x):
    """A product large enough to be cut in quarters."""
    require(g.fast and g.max_size >= MAX_SIZE and not g.sizes and x.dtype == "float32")
    g.max_size, usual = 1 << 21, g.max_size
    try:
        m, k, n = (g.one(1024, 1026) for _ in range(3))
        multiply(g, "{0} @ {1}", g.leaf((m, k), x.dtype, False), g.new(x, k, n), k)
    finally:
        g.max_size = usual


def taps(g, x):
    """A convolution with its channels last, as a sum of shifted products."""
    if x.ndim < 3:
        x = g.leaf((g.one(4, 6, 10), g.one(4, 8, 18), g.channels()), x.dtype, False)
    spatial, width = g.one(1, 2, 2), g.one(2, 3, 3, 3)
    weights = g.leaf((*[width] * spatial, x.shape[-1], g.extent()), g.mixed(x), g.chance(0.7))
    require(x.size * weights.shape[-1] <= 20 * g.max_size)
    products = []
    for tap in itertools.product(range(width), repeat=spatial):
        spans = "".join(f"{at}:{at + 1 - width or ''}, " for at in tap)
        products.append(f"{{0}}[..., {spans}:] @ {{1}}{list(tap)}")
    g.step(SCANS, " + ".join(products), x, weights, terms=len(products) * x.shape[-1])


def recurrence(g, x):
    """Small pieces of an array, each written from others that may have been written before."""
    axis = g.axis(x) % x.ndim
    n, width, lead = x.shape[axis], g.one(1, 1, 2, 3), ":, " * axis
    require(n >= 8 * width and x.error is None)

    def piece():
        at, step = g.random.randint(0, min(n - width, 6)), g.one("", "", "[::-1]")
        return f"{{r}}[{lead}{at}:{at + width}]{step}"

    forms = ["{} = {}", "{} = -{}"] if x.floating else ["{} = {} + 1", "{} += {}"]
    writes = [g.one(*forms).format(piece(), piece()) for _ in range(g.random.randint(2, 9))]
    g.step(JUMPS, COPY + "; ".join(writes), x)


def quantised(g, x):
    """A product of narrow integers that is summed in int32, with zero points or without."""
    m, k, n = g.extent(), g.extent(), g.extent()
    require(m * k * n <= 50 * g.max_size)
    factors = []
    for shape in (m, k), (k, n):
        turned, dtype = g.chance(0.3), np.dtype(g.one("int8", "int8", "uint8", "uint8", "int16"))
        leaf = g.leaf(shape[::-1] if turned else shape, dtype)
        text = g.one("{0}.astype('int32')", "{0}.astype('int32')", "({0}.astype('int32') - 9)")
        factors.append(g.step(ROUNDS, text + ".T" * turned, leaf))
    multiply(g, "{0} @ {1}", *factors, k)


DRAWS = {
    softmax: 1,
    attention: 0.7,
    masked: 0.6,
    normalise: 0.7,
    two_passes: 0.5,
    polynomial: 0.3,
    stencil: 1,
    chain: 1.2,
    gram: 0.4,
    large: 0.1,
    taps: 0.25,
    recurrence: 0.7,
    quantised: 0.3,
}
PRODUCTS = {product: 3, attention: 4, softmax: 1, chain: 2, gram: 0.5, arithmetic: 1, view: 1}
