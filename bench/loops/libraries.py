"""Programs with library calls, complex numbers, sizes that data decides, and random draws."""

import numpy as np
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.sparse

from bench.loops.suite import program


@program(lambda r: (np.linspace(-2, 0.5, 600), np.linspace(-1.2, 1.2, 600)))
def mandelbrot(x, y):
    c = x + 1j * y[:, None]
    z, counts = np.zeros_like(c), np.zeros(c.shape, int)
    for _ in range(50):
        inside = np.abs(z) <= 2
        z[inside] = z[inside] ** 2 + c[inside]
        counts += inside
    return counts


@program(lambda r: (0.1 * r.standard_normal((256, 256)), 0.1))
def spectral_steps(u, dt):
    k = 2 * np.pi * np.fft.fftfreq(len(u))
    damping = 1 + dt * (k[:, None] ** 2 + k[: len(u) // 2 + 1] ** 2)
    for _ in range(100):
        u = np.fft.irfft2(np.fft.rfft2(u + dt * (u - u**3)) / damping, s=u.shape)
    return u


@program(lambda r: (r.random((1000, 3)), r.random(1000), r.random((500, 3))))
def gaussian_process(x, y, queries):
    def kernel(a, b):
        d = 3.5 * np.linalg.norm(a[:, None] - b, axis=-1)
        return (1 + d) * np.exp(-d)

    lower = np.linalg.cholesky(kernel(x, x) + 0.01 * np.eye(len(x)))
    return kernel(queries, x) @ scipy.linalg.cho_solve((lower, True), y)


@program(lambda r: (r.standard_normal((500, 32)), r.standard_normal((10_000, 32))))
def neighbour_scores(queries, points):
    d = (queries**2).sum(1)[:, None] + (points**2).sum(1) - 2 * queries @ points.T
    nearest = np.argpartition(d, 10, axis=1)[:, :10]
    return np.median(np.take_along_axis(d, nearest, 1), axis=1)


@program(lambda r: (r.integers(0, 1000, 2_000_000), r.standard_normal(2_000_000)))
def scores_by_group(groups, values):
    counts = np.bincount(groups)
    centred = values - (np.bincount(groups, values) / counts)[groups]
    return centred / np.sqrt(np.bincount(groups, centred**2) / counts)[groups]


@program(lambda r: (r, 100.0, 105.0))
def asian_option(generator, spot, strike):
    price, total = np.full(20_000, spot), np.zeros(20_000)
    for _ in range(252):
        price *= np.exp(4e-5 + 0.0126 * generator.standard_normal(len(price)))
        total += price
    return np.maximum(total / 252 - strike, 0).mean()


@program(lambda r: (r.standard_normal((64, 20_000)),))
def band_powers(signals):
    smooth = scipy.signal.lfilter([0.2], [1, -0.8], signals - signals.mean(1, keepdims=True))
    power = np.abs(np.fft.rfft(smooth * np.hanning(smooth.shape[1]))) ** 2
    return 10 * np.log10(power[:, 1:].reshape(len(power), 100, -1).mean(-1))


@program(lambda r: (r.random((1000, 1000)),))
def blobs(image):
    smooth = scipy.ndimage.gaussian_filter(np.sqrt(image), 3.0)
    labels, _ = scipy.ndimage.label(smooth > smooth.mean() + smooth.std())
    areas = np.bincount(labels.ravel())[1:]
    return np.sort(areas[areas > 20])


@program(lambda r: (r.standard_normal((20_000, 40)), r.random(20_000) < 0.5))
def logistic_newton(x, y):
    w = np.zeros(x.shape[1])
    for _ in range(10):
        p = 1 / (1 + np.exp(-x @ w))
        w -= np.linalg.solve(x.T * (p * (1 - p)) @ x, x.T @ (p - y))
    return w


@program(lambda r: (r.standard_normal((300, 300)), r.standard_normal(300)))
def inverse_iteration(a, v):
    for i in range(30):
        shifted = a @ a.T + (1 + i) * np.eye(len(a))
        v = scipy.linalg.cho_solve(scipy.linalg.cho_factor(shifted), v)
        v /= np.linalg.norm(v)
    return v


@program(lambda r: (scipy.sparse.random_array((10**5, 10**5), density=1e-4, rng=r).tocsr(), 0.85))
def page_rank(links, damping):
    rank, out = np.full(links.shape[0], 1e-5), np.maximum(links @ np.ones(links.shape[0]), 1e-9)
    for _ in range(30):
        rank = (1 - damping) / len(rank) + damping * (links.T @ (rank / out))
    return rank


@program(lambda r: (r, r.standard_normal(200)))
def metropolis(generator, data):
    mean, chain = 0.0, np.empty(5000)
    for i in range(len(chain)):
        proposal = mean + 0.2 * generator.normal()
        gain = (((data - mean) ** 2).sum() - ((data - proposal) ** 2).sum()) / 2
        if np.log(generator.random()) < gain:
            mean = proposal
        chain[i] = mean
    return chain
