"""A second suite, of shapes and programs unlike those of `workloads.py`, in the same form."""

import math

from bench.suite import Suite
from bench.workloads import attention, softmax

VARIETY = Suite()
workload = VARIETY.add


@workload("memory", "x[m,5]", m=(1009, 400_000, 4_000_000))
def narrow_softmax(xp, x):
    return softmax(xp, x)


@workload("memory", "x[3,n]", n=(10007, 1_500_000, 15_000_000))
def wide_log_softmax(xp, x):
    shifted = x - xp.max(x, axis=-1, keepdims=True)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=-1, keepdims=True))


@workload("memory", "x[m,n] y[m,n]", m=(89, 3000, 30000), n=(173, 2000, 2000))
def mean_squared_error(xp, x, y):
    return xp.mean((x - y) ** 2)


@workload(
    "memory",
    "x[n,c,s,s]",
    "gain[c] bias[c]",
    n=(3, 32, 320),
    c=(7, 48, 48),
    s=(13, 56, 56),
)
def batch_norm(xp, x, gain, bias):
    mean = xp.mean(x, axis=(0, 2, 3), keepdims=True)
    variance = xp.var(x, axis=(0, 2, 3), keepdims=True)
    return (x - mean) / xp.sqrt(variance + 1e-5) * gain[:, None, None] + bias[:, None, None]


@workload(
    "memory",
    "x[n,8*c,s,s]",
    "gain[8*c] bias[8*c]",
    n=(3, 8, 80),
    c=(3, 16, 16),
    s=(11, 64, 64),
)
def group_norm(xp, x, gain, bias):
    groups = x.reshape(x.shape[0], 8, -1, *x.shape[2:])
    mean = xp.mean(groups, axis=(2, 3, 4), keepdims=True)
    variance = xp.var(groups, axis=(2, 3, 4), keepdims=True)
    normal = ((groups - mean) / xp.sqrt(variance + 1e-5)).reshape(x.shape)
    return normal * gain[:, None, None] + bias[:, None, None]


@workload("memory", "x[n,c,2*s,2*s]", n=(3, 8, 80), c=(5, 64, 64), s=(13, 56, 56))
def max_pool(xp, x):
    n, c, h, w = x.shape
    return xp.max(x.reshape(n, c, h // 2, 2, w // 2, 2), axis=(3, 5))


@workload(
    "memory",
    "x[h,n,2*d]",
    "cos[n,d] sin[n,d]",
    h=(3, 32, 32),
    n=(41, 1024, 10240),
    d=(11, 64, 64),
)
def rotary_embedding(xp, x, cos, sin):
    half = x.shape[-1] // 2
    a, b = x[..., :half], x[..., half:]
    return xp.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)


@workload("memory", "image[h,w,3]", dtype="uint8", h=(47, 2160, 6832), w=(101, 3840, 12144))
def greyscale(xp, image):
    wide = image.astype(xp.int32)
    grey = (77 * wide[..., 0] + 150 * wide[..., 1] + 29 * wide[..., 2] + 128) >> 8
    return grey.astype(xp.uint8)


@workload("fusion", "u[n,n,n]", dtype="float64", n=(23, 130, 280))
def heat_3d(xp, u):
    def step(u):
        centre = u[1:-1, 1:-1, 1:-1]
        around = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
        return centre + 0.1 * (around + u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:] - 6 * centre)

    return step(step(u))


@workload(
    "compute",
    "a[m,k] b[k,n]",
    multiply_adds="m*k*n",
    m=(1013, 200_000, 2_000_000),
    k=(7, 16, 16),
    n=(11, 24, 24),
)
def tall_product(xp, a, b):
    return a @ b


@workload(
    "compute",
    "a[k,m] b[k,n]",
    multiply_adds="m*k*n",
    m=(7, 24, 24),
    k=(3001, 150_000, 1_500_000),
    n=(13, 32, 32),
)
def deep_product(xp, a, b):
    return a.T @ b


@workload("compute", "a[n,4,4] b[n,4,4]", multiply_adds="64*n", n=(307, 150_000, 1_500_000))
def tiny_products(xp, a, b):
    return a @ b


@workload(
    "compute",
    "a[s,m,k] b[s,k,n]",
    multiply_adds="s*m*k*n",
    s=(5, 200, 2000),
    m=(19, 100, 100),
    k=(23, 80, 80),
    n=(27, 120, 120),
)
def batched_products(xp, a, b):
    return a @ b


@workload("memory", "a[m,n] x[n]", multiply_adds="m*n", m=(131, 4096, 12960), n=(257, 4096, 12960))
def matrix_vector(xp, a, x):
    return a @ x


@workload("memory", "x[m] a[m,n]", multiply_adds="m*n", m=(257, 4096, 12960), n=(131, 4096, 12960))
def vector_matrix(xp, x, a):
    return x @ a


@workload(
    "compute",
    "x[m,k] w[n,k]",
    multiply_adds="m*k*n",
    m=(3, 8, 8),
    k=(173, 2048, 6480),
    n=(91, 4096, 12960),
)
def few_rows(xp, x, w):
    return x @ w.T


@workload(
    "compute",
    "x[n,2*d]",
    multiply_adds="2*n*d*d + n*d",  # One triangle, since the result is symmetric.
    dtype="float64",
    n=(401, 6000, 60000),
    d=(13, 100, 100),
)
def covariance(xp, x):
    centred = x - xp.mean(x, axis=0)
    return centred.T @ centred / (x.shape[0] - 1)


@workload(
    "fusion",
    "q[1,h,n,d] k[1,h,n,d] v[1,h,n,d]",
    multiply_adds="h*n*n*d + h*n*d",  # The scores on and under the diagonal.
    h=(3, 8, 8),
    n=(139, 1024, 3232),
    d=(21, 64, 64),
)
def causal_attention(xp, q, k, v):
    position = xp.arange(q.shape[-2])
    scores = q @ xp.swapaxes(k, -1, -2) / math.sqrt(q.shape[-1])
    return softmax(xp, xp.where(position[:, None] >= position, scores, -math.inf)) @ v


@workload(
    "fusion",
    "q[b,h,n,d] k[b,h,n,d] v[b,h,n,d] bias[h,n,n]",
    multiply_adds="2*b*h*n*n*d",
    b=(2, 8, 80),
    h=(3, 12, 12),
    n=(49, 197, 197),
    d=(13, 64, 64),
)
def biased_attention(xp, q, k, v, bias):
    return softmax(xp, q @ xp.swapaxes(k, -1, -2) / math.sqrt(q.shape[-1]) + bias) @ v


@workload(
    "fusion",
    "q[1,h*g,n,d] k[1,h,n,d] v[1,h,n,d]",
    multiply_adds="2*h*g*n*n*d",
    h=(2, 2, 2),
    g=(3, 4, 4),
    n=(59, 512, 1616),
    d=(19, 128, 128),
)
def grouped_attention(xp, q, k, v):
    groups = q.reshape(*k.shape[:2], -1, *q.shape[2:])
    return attention(xp, groups, k[:, :, None], v[:, :, None]).reshape(q.shape)


@workload(
    "fusion",
    "q[1,h,1,d] k[1,h,n,d] v[1,h,n,d]",
    multiply_adds="2*h*n*d",
    h=(3, 16, 16),
    n=(523, 4096, 40960),
    d=(21, 128, 128),
)
def decode_attention(xp, q, k, v):
    return attention(xp, q, k, v)


@workload(
    "fusion",
    "queries[n,d] points[m,d]",
    multiply_adds="n*m*d",
    n=(61, 1000, 1000),
    m=(419, 8000, 80000),
    d=(11, 48, 48),
)
def nearest_neighbour(xp, queries, points):
    squares = xp.sum(queries**2, axis=1)[:, None] + xp.sum(points**2, axis=1)
    return xp.argmin(squares - 2 * (queries @ points.T), axis=1)


@workload(
    "fusion",
    "x[m,k]",
    "w[k,n]",
    multiply_adds="m*k*n",
    m=(23, 512, 5120),
    k=(37, 128, 128),
    n=(601, 10000, 10000),
)
def logsumexp_of_product(xp, x, w):
    logits = x @ w
    top = xp.max(logits, axis=1)
    return top + xp.log(xp.sum(xp.exp(logits - top[:, None]), axis=1))


@workload(
    "algebra",
    "a[n,n] b[n,n] c[n,r]",
    multiply_adds="2*n*n*r",
    n=(107, 768, 2432),
    r=(5, 24, 24),
)
def matrix_chain(xp, a, b, c):
    return a @ b @ c


@workload(
    "block",
    "x[m,d]",
    "w1[d,f] b1[f] w2[f,c] b2[c]",
    multiply_adds="m*d*f + m*f*c",
    m=(131, 16384, 163840),
    d=(21, 64, 64),
    f=(75, 256, 256),
    c=(7, 10, 10),
)
def two_layer_mlp(xp, x, w1, b1, w2, b2):
    return xp.maximum(x @ w1 + b1, 0) @ w2 + b2


@workload(
    "compute",
    "x[n,c,2*s+3,2*s+3]",
    "w[5,5,c,f]",
    multiply_adds="25*n*s*s*c*f",
    n=(2, 8, 80),
    c=(3, 16, 16),
    s=(9, 48, 48),
    f=(11, 32, 32),
)
def strided_conv(xp, x, w):
    windows = xp.lib.stride_tricks.sliding_window_view(x, (5, 5), axis=(2, 3))[:, :, ::2, ::2]
    return xp.einsum("nchwij,ijcf->nfhw", windows, w, optimize=True)
