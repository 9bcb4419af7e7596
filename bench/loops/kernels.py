"""Textbook kernels: stencils, dense linear algebra, dynamic programming and signal filters."""

import numpy as np

from bench.loops.suite import program

# ---- Stencils


@program(lambda r, scale: (r.random((96, 96, 96)), 50 * scale))
def heat_3d(u, steps):
    new = u.copy()
    for _ in range(steps):
        centre = u[1:-1, 1:-1, 1:-1]
        new[1:-1, 1:-1, 1:-1] = centre + 0.1 * (
            u[2:, 1:-1, 1:-1]
            + u[:-2, 1:-1, 1:-1]
            + u[1:-1, 2:, 1:-1]
            + u[1:-1, :-2, 1:-1]
            + u[1:-1, 1:-1, 2:]
            + u[1:-1, 1:-1, :-2]
            - 6 * centre
        )
        u[:] = new


@program(lambda r, scale: (r.random((200, 200)), r.random((200, 200)), 20 * scale))
def gauss_seidel(u, source, sweeps):
    rows, columns = u.shape
    for _ in range(sweeps):
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                u[i, j] = 0.25 * (around - 1e-4 * source[i, j])


@program(lambda r, scale: (r.integers(0, 2, (1024, 1024), "uint8"), 100 * scale))
def life(board, generations):
    for _ in range(generations):
        neighbours = np.zeros_like(board)
        for down in (-1, 0, 1):
            for across in (-1, 0, 1):
                if down or across:
                    neighbours += np.roll(board, (down, across), (0, 1))
        board = ((neighbours == 3) | ((board == 1) & (neighbours == 2))).astype(np.uint8)
    return board


@program(lambda r: (r.random((600, 800), "f4"),))
def sobel_edges(image):
    height, width = image.shape
    edges = np.zeros_like(image)
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            left = image[y - 1, x - 1] + 2 * image[y, x - 1] + image[y + 1, x - 1]
            right = image[y - 1, x + 1] + 2 * image[y, x + 1] + image[y + 1, x + 1]
            above = image[y - 1, x - 1] + 2 * image[y - 1, x] + image[y - 1, x + 1]
            below = image[y + 1, x - 1] + 2 * image[y + 1, x] + image[y + 1, x + 1]
            edges[y, x] = min(np.sqrt((right - left) ** 2 + (below - above) ** 2), 1.0)
    return edges


# ---- Dense linear algebra


@program(lambda r: (r.random((140, 150)), r.random((150, 160))))
def triple_loop_product(a, b):
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


@program(lambda r: (np.cov(r.standard_normal((500, 1500))),))
def cholesky(a):
    lower = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j] - np.dot(lower[i, :j], lower[j, :j])
            lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]
    return lower


@program(lambda r: (r.standard_normal((600, 200)),))
def gram_schmidt(a):
    q, n = a.copy(), a.shape[1]
    r = np.zeros((n, n))
    for k in range(n):
        r[k, k] = np.sqrt(np.sum(q[:, k] ** 2))
        q[:, k] /= r[k, k]
        for j in range(k + 1, n):
            r[k, j] = np.sum(q[:, k] * q[:, j])
            q[:, j] -= r[k, j] * q[:, k]
    return q, r


# ---- Dynamic programming


@program(lambda r, scale: (*r.integers(1, 100, (2, 400 * scale)), 5000))
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1, np.int64)
    for weight, value in zip(weights, values):  # noqa: B905, as Numba takes no `strict`
        for room in range(capacity, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + value)
    return best[capacity]


@program(lambda r: (r.random((400, 400)) * (1 - np.eye(400)),))
def floyd_warshall(lengths):
    paths = lengths.copy()
    for k in range(len(paths)):
        for i in range(len(paths)):
            paths[i] = np.minimum(paths[i], paths[i, k] + paths[k])
    return paths


@program(lambda r: (r.standard_normal(4000).cumsum(), r.standard_normal(4000).cumsum(), 100))
def time_warping(a, b, band):
    before = np.full(len(b) + 1, np.inf)
    before[0] = 0.0
    for i in range(1, len(a) + 1):
        now = np.full(len(b) + 1, np.inf)
        for j in range(max(1, i - band), min(len(b), i + band) + 1):
            now[j] = abs(a[i - 1] - b[j - 1]) + min(before[j], before[j - 1], now[j - 1])
        before = now
    return before[-1]


# ---- Signal filters


@program(lambda r, scale: (r.standard_normal(50_000 * scale), np.hanning(48)))
def fir_filter(signal, taps):
    out = np.zeros(len(signal) - len(taps) + 1)
    for t in range(len(out)):
        total = 0.0
        for k in range(len(taps)):
            total += taps[k] * signal[t + len(taps) - 1 - k]
        out[t] = total
    return out


_LOW_PASS = np.array([[0.06, 0.12, 0.06, -1.05, 0.30], [0.08, 0.16, 0.08, -1.32, 0.63]] * 2)


@program(lambda r, scale: (r.standard_normal(200_000 * scale), _LOW_PASS))
def biquad_cascade(signal, sections):
    out = signal.copy()
    for s in range(len(sections)):
        b0, b1, b2, a1, a2 = sections[s]
        z1 = z2 = 0.0
        for t in range(len(out)):
            x = out[t]
            y = b0 * x + z1
            z1, z2 = b1 * x - a1 * y + z2, b2 * x - a2 * y
            out[t] = y
    return out


@program(lambda r, scale: (*r.standard_normal((2, 100_000 * scale)), 32, 0.002))
def lms_filter(signal, wanted, order, rate):
    weights, errors = np.zeros(order), np.zeros(len(signal))
    for t in range(order, len(signal)):
        window = signal[t - order : t]
        errors[t] = wanted[t] - weights @ window
        weights += rate * errors[t] * window
    return weights, errors
