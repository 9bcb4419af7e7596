"""Kernels as scientists write them, with no thought of a compiler, and arguments for each."""

from dataclasses import dataclass

import numpy as np
from scipy.special import erf, expit, logsumexp, xlogy
from scipy.stats import norm

KERNELS = {}


def kernel(*arguments):
    """A tuple stands for a random array of that shape."""

    def register(fn):
        rng = np.random.default_rng(len(KERNELS))
        given = [rng.uniform(0.5, 1.5, a) if type(a) is tuple else a for a in arguments]
        KERNELS[fn.__name__] = fn, given
        return fn

    return register


@kernel(3, (8, 9), (8, 9))
def jacobi(steps, A, B):
    for _ in range(steps):
        B[1:-1, 1:-1] = 0.2 * (
            A[1:-1, 1:-1] + A[1:-1, :-2] + A[1:-1, 2:] + A[2:, 1:-1] + A[:-2, 1:-1]
        )
        A[1:-1, 1:-1] = 0.2 * (
            B[1:-1, 1:-1] + B[1:-1, :-2] + B[1:-1, 2:] + B[2:, 1:-1] + B[:-2, 1:-1]
        )


@kernel((8, 9), 0.1)
def laplacian(u, dx):
    out = np.zeros(u.shape)
    out[1:-1, 1:-1] = (
        u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
    ) / dx**2
    return out


@kernel((8, 9), 0.1)
def heat_step(u, alpha):
    new = np.empty(u.shape)
    new[1:-1] = u[1:-1] + alpha * (u[2:] - 2 * u[1:-1] + u[:-2])
    new[0] = u[0]
    new[-1] = u[-1]
    return new


@kernel((8, 9))
def ghost_cells(u):
    g = np.empty((u.shape[0] + 2, u.shape[1] + 2))
    g[1:-1, 1:-1] = u
    g[0, 1:-1], g[-1, 1:-1] = u[-1], u[0]
    g[:, 0], g[:, -1] = g[:, -2], g[:, 1]
    return g[2:, 1:-1] + g[:-2, 1:-1] + g[1:-1, 2:] + g[1:-1, :-2]


def pressure(p, b, dx):
    pn = np.empty(p.shape)
    for _ in range(3):
        pn[:] = p
        p[1:-1, 1:-1] = (pn[1:-1, 2:] + pn[1:-1, :-2] + pn[2:, 1:-1] + pn[:-2, 1:-1]) / 4
        p[1:-1, 1:-1] -= dx**2 / 4 * b[1:-1, 1:-1]
        p[:, -1] = p[:, -2]
        p[-1, :] = 0


@kernel((7, 7), (7, 7), 0.01, 0.2)
def cavity(u, v, dt, dx):
    ny, nx = u.shape
    p, b = np.zeros((ny, nx)), np.zeros((ny, nx))
    p[0] = 1
    for _ in range(2):
        b[1:-1, 1:-1] = (u[1:-1, 2:] - u[1:-1, :-2] + v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * dx * dt)
        pressure(p, b, dx)
        u[1:-1, 1:-1] -= dt / (2 * dx) * (p[1:-1, 2:] - p[1:-1, :-2])
        u[-1, :] = 1
    return p


@kernel((6, 7), (6, 7), (6, 7), (3,))
def fdtd(ex, ey, hz, source):
    for t in range(len(source)):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


@kernel((5, 5))
def cholesky(M):
    A = M @ M.T + 5 * np.eye(5)
    L = np.zeros((5, 5))
    for i in range(5):
        for j in range(i):
            L[i, j] = (A[i, j] - np.dot(L[i, :j], L[j, :j])) / L[j, j]
        L[i, i] = np.sqrt(A[i, i] - np.dot(L[i, :i], L[i, :i]))
    return L


@kernel((7, 4))
def gram_schmidt(A):
    Q, R = np.zeros_like(A), np.zeros((A.shape[1], A.shape[1]), dtype=A.dtype)
    for k in range(A.shape[1]):
        R[k, k] = np.linalg.norm(A[:, k])
        Q[:, k] = A[:, k] / R[k, k]
        for j in range(k + 1, A.shape[1]):
            R[k, j] = Q[:, k] @ A[:, j]
            A[:, j] -= Q[:, k] * R[k, j]
    return Q, R


@kernel((9, 4))
def correlation(data):
    n, m = data.shape
    deviation = np.std(data, axis=0)
    deviation[deviation <= 0.1] = 1.0
    data = (data - np.mean(data, axis=0)) / (np.sqrt(np.float64(n)) * deviation)
    corr = np.eye(m, dtype=data.dtype)
    for i in range(m - 1):
        corr[i + 1 : m, i] = corr[i, i + 1 : m] = data[:, i] @ data[:, i + 1 : m]
    return corr


@kernel((6,), (6,), (6,))
def thomas(a, c, d):
    n = len(d)
    b, x = np.full(n, 4.0), np.ndarray(n)
    for i in range(1, n):
        w = a[i] / b[i - 1]
        b[i] -= w * c[i - 1]
        d[i] -= w * d[i - 1]
    x[-1] = d[-1] / b[-1]
    for i in reversed(range(n - 1)):
        x[i] = (d[i] - c[i] * x[i + 1]) / b[i]
    return x


@kernel((2, 5, 5, 3), (3, 3, 3, 2))
def conv2d(image, weights):
    K, (N, H, W, _) = weights.shape[0], image.shape
    output = np.empty((N, H - K + 1, W - K + 1, weights.shape[3]), dtype=np.float32)
    for i in range(H - K + 1):
        for j in range(W - K + 1):
            patch = image[:, i : i + K, j : j + K, :, np.newaxis]
            output[:, i, j, :] = np.sum(patch * weights[np.newaxis], axis=(1, 2, 3))
    return output


def acceleration(pos, mass, softening):
    dx, dy, dz = (pos[:, k : k + 1].T - pos[:, k : k + 1] for k in range(3))
    inv_r3 = dx**2 + dy**2 + dz**2 + softening**2
    inv_r3[inv_r3 > 0] = inv_r3[inv_r3 > 0] ** (-1.5)
    return np.hstack([(d * inv_r3) @ mass for d in (dx, dy, dz)])


@kernel((6, 3), (6, 3), (6, 1), 0.01)
def n_body(pos, vel, mass, dt, steps=3):
    energy = np.ndarray(steps, dtype=np.float64)
    for i in range(steps):
        vel += acceleration(pos, mass, 0.1) * dt
        pos += vel * dt
        energy[i] = 0.5 * np.sum(mass * vel**2)
    return energy, np.cross(pos, mass * vel).sum(0)


@kernel((20, 2), 3)
def k_means(X, k):
    centres = X[:k].copy()
    for _ in range(2):
        labels = np.argmin(np.linalg.norm(X[:, None] - centres[None], axis=2), axis=1)
        sums, counts = np.zeros((k, X.shape[1])), np.zeros(k)
        np.add.at(sums, labels, X)
        np.add.at(counts, labels, 1)
        centres = sums / np.maximum(counts, 1)[:, None]
    return labels, np.array([X[labels == j].mean(axis=0) for j in range(k)])


@kernel((9,), (9,), (9,), 0.02, 0.3)
def black_scholes(S, K, T, r, sigma):
    S, K, T = map(np.asarray, (S, K, T))
    d1 = (np.log(S / K) + (r + 0.5 * sigma**2) * T) / (sigma * np.sqrt(T))
    d2 = d1 - sigma * np.sqrt(T)
    call = S * norm.cdf(d1) - K * np.exp(-r * T) * 0.5 * (1 + erf(d2 / np.sqrt(2)))
    return {"call": call, "vega": S * norm.pdf(d1) * np.sqrt(T)}


@dataclass
class Layer:
    W: np.ndarray
    b: np.ndarray


_rng = np.random.default_rng(0)


@kernel(
    (6, 4), np.array([0, 2, 1, 1, 0, 2]), 0.1, _rng.normal(size=(4, 5)), _rng.normal(size=(5, 3))
)
def training_step(X, y, lr, W1, W2):
    layers = [Layer(W, np.zeros(W.shape[1])) for W in (W1, W2)]
    h = expit(X @ layers[0].W + layers[0].b)
    logits = h @ layers[1].W + layers[1].b
    p = np.exp(logits - logsumexp(logits, axis=1, keepdims=True))
    one_hot = np.eye(3)[y]
    loss = -xlogy(one_hot, p).sum() / len(X)
    p[np.arange(len(y)), y] -= 1
    for layer, a, delta in zip(layers, (X, h), (p @ W2.T * h * (1 - h), p), strict=True):
        layer.W -= lr * a.T @ delta
        layer.b -= lr * delta.sum(axis=0)
    return loss, layers


def lorenz(state, sigma=10.0, rho=28.0, beta=8 / 3):
    x, y, z = state
    return np.array([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])


@kernel((3,), 0.01, 4)
def runge_kutta(start, h, steps):
    path = np.zeros((steps + 1, 3))
    path[0] = start
    for n in range(steps):
        k1 = lorenz(path[n])
        k2 = lorenz(path[n] + h / 2 * k1)
        k3 = lorenz(path[n] + h / 2 * k2)
        path[n + 1] = path[n] + h / 6 * (k1 + 2 * k2 + 2 * k3 + lorenz(path[n] + h * k3))
    return path


@kernel(-2.0, 1.0, 6)
def mandelbrot(left, right, iterations):
    cr, ci = np.meshgrid(np.linspace(left, right, 7), np.linspace(-1, 1, 5))
    zr, zi, count = np.zeros(cr.shape), np.zeros(cr.shape), np.zeros(cr.shape, dtype=np.int64)
    for n in range(iterations):
        live = zr**2 + zi**2 < 4
        count[live] = n
        zr[live], zi[live] = (
            zr[live] ** 2 - zi[live] ** 2 + cr[live],
            2 * zr[live] * zi[live] + ci[live],
        )
    return count


VELOCITIES = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])
WEIGHTS = np.array([1 / 3] + [1 / 6] * 4)


@kernel((5, 6, 5), 0.8)
def lattice_boltzmann(F, tau):
    X, Y = np.mgrid[0:5, 0:6]
    wall = (X - 2) ** 2 + (Y - 3) ** 2 < 2
    for i, (cx, cy) in enumerate(VELOCITIES):
        F[:, :, i] = np.roll(F[:, :, i], (cx, cy), axis=(0, 1))
    bounced = F[wall, :][:, [0, 3, 4, 1, 2]]
    rho = F.sum(2)
    u = F @ VELOCITIES / rho[..., None]
    Feq = np.zeros(F.shape)
    for i, c, w in zip(np.arange(5), VELOCITIES, WEIGHTS, strict=True):
        Feq[:, :, i] = rho * w * (1 + 3 * u @ c)
    F += -(F - Feq) / tau
    F[wall, :] = bounced


@kernel((15,), (15,), 0.1)
def particle_in_cell(x, v, dt, cells=8):
    grid, dx = np.linspace(0, 2, cells, endpoint=False, retstep=True)
    j = np.floor(x / dx).astype(int)
    share = x / dx - j
    density = np.bincount(j, 1 - share, minlength=cells)
    density += np.bincount((j + 1) % cells, weights=share, minlength=cells)
    second = np.diag(np.full(cells, -2.0)) + np.eye(cells, k=1) + np.eye(cells, k=-1)
    field = -np.gradient(np.linalg.inv(second) @ density * dx**2, dx)
    return np.mod(x + v * dt, 2), v + dt * np.interp(x, grid, field)


@kernel((6,), np.array([0, 2, 1, 0, 3, 3]))
def sparse_product(values, columns):
    starts, x = np.array([0, 2, 3, 6]), np.cos(np.arange(4))
    y = np.empty(starts.size - 1, values.dtype)
    for i in range(starts.size - 1):
        row = slice(starts[i], starts[i + 1])
        y[i] = values[row] @ x[columns[row]]
    return y


@kernel((6, 6), (6,))
def conjugate_gradients(M, b):
    A, x = M.T @ M + 9 * np.identity(6), np.zeros(len(b))
    r = b - A @ x
    p = r.copy()
    for _ in range(3):
        old = r @ r
        alpha = old / (p @ A @ p)
        x += alpha * p
        r -= alpha * (A @ p)
        p = r + r @ r / old * p
    return x


@kernel((5, 5))
def floyd_warshall(path):
    np.fill_diagonal(path, 0)
    for k in range(path.shape[0]):
        path[:] = np.minimum(path[:], np.add.outer(path[:, k], path[k, :]))


@kernel((5, 3), 0.4)
def rotation(points, angle):
    c, s = np.cos(angle), np.sin(angle)
    T = np.eye(4)
    T[:3, :3] = np.array([[c, -s, 0], [s, c, 0], [0, 0, 1]])
    T[:3, 3] = -points.mean(0)
    return (np.c_[points, np.ones(len(points))] @ T.T)[:, :3]
