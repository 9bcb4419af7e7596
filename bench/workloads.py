"""The programs that speed is judged on, written as their users write them.

Each takes an array namespace `xp` (NumPy, or one that mirrors it), then its inputs, then its
weights. Weights are constants: every compiler may fold and pack them ahead of the timed call.
A dimension's three extents are its small, normal and large one.
"""

from bench.suite import Suite

WORKLOADS = Suite()
workload = WORKLOADS.add


def gelu(xp, x):
    return 0.5 * x * (1 + xp.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def layer_norm(xp, x, gain, bias):
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    variance = xp.mean(centred * centred, axis=-1, keepdims=True)
    return centred / xp.sqrt(variance + 1e-5) * gain + bias


@workload("memory", "x[m,n]", "b[n]", m=(37, 2048, 20480), n=(131, 3072, 3072))
def bias_gelu(xp, x, b):
    return gelu(xp, x + b)


@workload("memory", "x[m,n]", m=(67, 4096, 40960), n=(203, 1024, 1024))
def softmax(xp, x):
    e = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True)


@workload("memory", "x[m,n] y[m,n]", "gain[n] bias[n]", m=(53, 4096, 40960), n=(77, 768, 768))
def add_layer_norm(xp, x, y, gain, bias):
    return layer_norm(xp, x + y, gain, bias)


@workload("memory", "p[n] g[n] m[n] v[n]", n=(10007, 2**21, 10 * 2**21))
def adam_step(xp, p, g, m, v):
    m = 0.9 * m + 0.1 * g
    v = 0.999 * xp.abs(v) + 0.001 * g * g
    return p - 1e-3 * m / (xp.sqrt(v) + 1e-8), m, v


@workload("memory", "a[n] b[n] c[n] d[n]", dtype="float64", n=(5003, 2**20, 10 * 2**20))
def haversine(xp, a, b, c, d):
    h = xp.sin((c - a) / 2) ** 2 + xp.cos(a) * xp.cos(c) * xp.sin((d - b) / 2) ** 2
    return 2 * xp.arctan2(xp.sqrt(xp.abs(h)), xp.sqrt(xp.abs(1 - h)))


@workload("memory", "x[m,n]", m=(1031, 16384, 163840), n=(43, 256, 256))
def standardize_columns(xp, x):
    centred = x - xp.mean(x, axis=0)
    return centred / xp.sqrt(xp.mean(centred * centred, axis=0))


@workload("memory", "a[m,n] b[n,m]", m=(101, 2048, 5120), n=(75, 2048, 8192))
def add_transposed(xp, a, b):
    return a + b.T


@workload("fusion", "image[h,w]", h=(71, 1536, 4864), w=(139, 2560, 8064))
def harris_corners(xp, image):
    def box(a):
        rows = a[:-2] + a[1:-1] + a[2:]
        return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]

    down = image[:-2] + 2 * image[1:-1] + image[2:]
    across = image[:, :-2] + 2 * image[:, 1:-1] + image[:, 2:]
    dx, dy = (down[:, 2:] - down[:, :-2]) / 12, (across[2:] - across[:-2]) / 12
    xx, yy, xy = box(dx * dx), box(dy * dy), box(dx * dy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


@workload("fusion", "position[n,3] mass[n]", multiply_adds="6*n*n", n=(149, 2048, 6480))
def nbody(xp, position, mass):
    d = position[None, :, :] - position[:, None, :]
    r2 = xp.sum(d * d, axis=-1) + 0.01
    return xp.sum(d * (mass / (r2 * xp.sqrt(r2)))[:, :, None], axis=1)


@workload(
    "fusion",
    "points[n,d] centres[c,d]",
    multiply_adds="n*c*d",
    n=(503, 20000, 200000),
    c=(45, 512, 512),
    d=(13, 32, 32),
)
def nearest_centre(xp, points, centres):
    d = xp.sum(points * points, axis=1)[:, None] - 2 * points @ centres.T
    return xp.min(d + xp.sum(centres * centres, axis=1), axis=1)


@workload(
    "fusion",
    "q[1,h,n,d] k[1,h,n,d] v[1,h,n,d]",
    multiply_adds="2*h*n*n*d",
    h=(3, 12, 12),
    n=(141, 1024, 3232),
    d=(21, 64, 64),
)
def attention(xp, q, k, v):
    return softmax(xp, q @ xp.swapaxes(k, -1, -2) / q.shape[-1] ** 0.5) @ v


@workload(
    "compute",
    "a[m,k] b[k,n]",
    multiply_adds="m*k*n",
    m=(67, 1024, 2208),
    k=(301, 1024, 2208),
    n=(45, 1024, 2208),
)
def matmul(xp, a, b):
    return a @ b


@workload(
    "compute",
    "a[m,k] b[k,n]",
    multiply_adds="m*k*n",
    dtype="float64",
    m=(71, 701, 1511),
    k=(53, 523, 1127),
    n=(97, 997, 2147),
)
def matmul_odd(xp, a, b):
    return a @ b


@workload(
    "compute",
    "x[m,k]",
    "w[k,n] b[n]",
    multiply_adds="m*k*n",
    m=(29, 512, 5120),
    k=(83, 768, 768),
    n=(155, 3072, 3072),
)
def linear_gelu(xp, x, w, b):
    return gelu(xp, x @ w + b)


@workload(
    "compute",
    "x[m,d]",
    "gain[d] gate[d,f] up[d,f] down[f,d]",
    multiply_adds="3*m*d*f",
    m=(3, 4, 4),
    d=(75, 1024, 3200),
    f=(203, 2816, 9024),
)
def swiglu_decode(xp, x, gain, gate, up, down):
    h = x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-5) * gain
    g = h @ gate
    return x + (g / (1 + xp.exp(-g)) * (h @ up)) @ down


@workload(
    "compute",
    "x[n,s+2,s+2,c]",
    "w[3,3,c,f] b[f]",
    multiply_adds="9*n*s*s*c*f",
    n=(3, 4, 40),
    s=(13, 56, 56),
    c=(11, 64, 64),
    f=(19, 64, 64),
)
def conv_relu(xp, x, w, b):
    rows, columns = x.shape[1] - 2, x.shape[2] - 2
    taps = (x[:, i : i + rows, j : j + columns] @ w[i, j] for i in range(3) for j in range(3))
    return xp.maximum(sum(taps) + b, 0)


@workload(
    "algebra",
    "x[m,d] w[d,d] a[d,r] b[r,d]",
    multiply_adds="m*d*d + 2*m*d*r",
    m=(13, 64, 64),
    d=(115, 1024, 3264),
    r=(5, 16, 16),
)
def low_rank_update(xp, x, w, a, b):
    return x @ (w + a @ b)


@workload(
    "algebra",
    "q[n,d] k[n,d] v[n,d]",
    multiply_adds="2*n*d*d + n*d",
    n=(211, 2048, 20480),
    d=(19, 64, 64),
)
def linear_attention(xp, q, k, v):
    scores = xp.exp(q / 4) @ xp.exp(k / 4).T
    return scores @ v / xp.sum(scores, axis=1, keepdims=True)


@workload(
    "block",
    "x[n,d]",
    "wq[d,d] wk[d,d] wv[d,d] wo[d,d] w1[d,f] b1[f] w2[f,d] b2[d] gain[d] bias[d]",
    multiply_adds="4*n*d*d + 2*n*n*d + 2*n*d*f",
    n=(37, 256, 1920),
    d=(192, 768, 768),
    f=(211, 3072, 3072),
)
def encoder_layer(xp, x, wq, wk, wv, wo, w1, b1, w2, b2, gain, bias):
    def heads(a):
        return xp.swapaxes(a.reshape(a.shape[0], -1, 64), 0, 1)

    mixed = attention(xp, heads(x @ wq), heads(x @ wk), heads(x @ wv))
    x = layer_norm(xp, x + xp.swapaxes(mixed, 0, 1).reshape(x.shape) @ wo, gain, bias)
    return layer_norm(xp, x + gelu(xp, x @ w1 + b1) @ w2 + b2, gain, bias)
