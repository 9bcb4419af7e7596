"""Programs as scientists and analysts write them: time loops, recurrences, and loops over rows."""

import numpy as np

from bench.loops.suite import program

# ---- Time loops


@program(
    lambda r, scale: (r.random((512, 512)), np.zeros((513, 512)), np.zeros((512, 513)), 400 * scale)
)
def shallow_water(height, u, v, steps):
    for _ in range(steps):
        u[1:-1] -= 0.0981 * (height[1:] - height[:-1])
        v[:, 1:-1] -= 0.0981 * (height[:, 1:] - height[:, :-1])
        height -= u[1:] - u[:-1] + v[:, 1:] - v[:, :-1]


@program(lambda r, scale: (r.random((2500, 2500)), 60 * scale))
def waves(now, steps):
    before, probe = now.copy(), []
    for _ in range(steps):
        after = np.zeros_like(now)
        around = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2]
        after[1:-1, 1:-1] = 1.2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + 0.2 * around
        before, now = now, after
        probe.append(now[100, 100])
    return now, np.array(probe)


@program(lambda r: (r.standard_normal((256, 256)), 1e-8))
def conjugate_gradient(b, tolerance):
    def apply(p):
        q = np.pad(p, 1)
        return 4.01 * p - q[2:, 1:-1] - q[:-2, 1:-1] - q[1:-1, 2:] - q[1:-1, :-2]

    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    size = np.vdot(r, r)
    while np.sqrt(size) > tolerance:
        ap = apply(p)
        alpha = size / np.vdot(p, ap)
        x += alpha * p
        r -= alpha * ap
        size, old = np.vdot(r, r), size
        p = r + size / old * p
    return x


@program(lambda r: (r.standard_normal((50_000, 16)), 10))
def k_means(points, k):
    centres = points[:k].copy()
    for _ in range(40):
        labels = np.linalg.norm(points[:, None] - centres, axis=2).argmin(1)
        moved = np.array([points[labels == j].mean(axis=0) for j in range(k)])
        if np.allclose(moved, centres, atol=0.02):
            break
        centres = moved
    return centres


# ---- Recurrences


@program(lambda r, scale: (r.standard_normal(200_000 * scale), 0.1))
def smoothing(x, alpha):
    y = np.empty_like(x)
    y[0] = x[0]
    for t in range(1, len(x)):
        y[t] = alpha * x[t] + (1 - alpha) * y[t - 1]
    return y


@program(lambda r, scale: (r.standard_normal((5000 * scale, 2)).cumsum(0),))
def kalman(observations):
    move, see = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)
    x, p, track = np.zeros(4), np.eye(4), np.empty((len(observations), 4))
    for t, z in enumerate(observations):
        x, p = move @ x, move @ p @ move.T + 0.01 * np.eye(4)
        gain = p @ see.T @ np.linalg.inv(see @ p @ see.T + np.eye(2))
        x, p = x + gain @ (z - see @ x), (np.eye(4) - gain @ see) @ p
        track[t] = x
    return track


@program(
    lambda r: (*(np.log(r.dirichlet(np.ones(n), 32)) for n in (32, 8)), r.integers(0, 8, 20_000))
)
def viterbi(transition, emission, seen):
    score, back = emission[:, seen[0]], np.zeros((len(seen), len(transition)), int)
    for t in range(1, len(seen)):
        ways = score[:, None] + transition
        back[t], score = ways.argmax(0), ways.max(0) + emission[:, seen[t]]
    path = np.full(len(seen), score.argmax())
    for t in range(len(seen) - 2, -1, -1):
        path[t] = back[t + 1, path[t + 1]]
    return path


@program(lambda r: (r.integers(0, 4, 900), r.integers(0, 4, 1100)))
def edit_distance(a, b):
    d = np.zeros((len(a) + 1, len(b) + 1), int)
    d[:, 0], d[0] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            if a[i - 1] == b[j - 1]:
                d[i, j] = d[i - 1, j - 1]
            else:
                d[i, j] = 1 + min(d[i - 1, j], d[i, j - 1], d[i - 1, j - 1])
    return d[-1, -1]


# ---- Loops over rows and elements


@program(lambda r: (r.random((500, 500)) + 500 * np.eye(500), r.random(500)))
def eliminate_and_solve(a, b):
    n = len(b)
    for k in range(n - 1):
        factors = a[k + 1 :, k] / a[k, k]
        a[k + 1 :, k:] -= np.outer(factors, a[k, k:])
        b[k + 1 :] -= factors * b[k]
    for k in reversed(range(n)):
        b[k] = (b[k] - a[k, k + 1 :] @ b[k + 1 :]) / a[k, k]


@program(lambda r: (r.standard_normal((600, 400)),))
def similarities(x):
    s = np.zeros((len(x), len(x)))
    for i in range(len(x)):
        for j in range(i + 1):
            s[i, j] = s[j, i] = x[i] @ x[j]
    return s


@program(
    lambda r: (r.standard_normal((8, 3, 40, 40), "f4"), r.standard_normal((16, 3, 5, 5), "f4"))
)
def textbook_convolution(images, filters):
    out = np.zeros((len(images), len(filters), 36, 36), "f4")
    for f in range(len(filters)):
        for row in range(36):
            for column in range(36):
                patch = images[:, :, row : row + 5, column : column + 5]
                out[:, f, row, column] = np.sum(patch * filters[f], axis=(1, 2, 3))
    return out


@program(
    lambda r: (
        np.r_[0, r.integers(0, 20, 50_000).cumsum()],
        r.integers(0, 50_000, 10**6),
        r.random(10**6),
        r.random(50_000),
    )
)
def sparse_rows(starts, columns, values, x):
    y = np.zeros(len(starts) - 1)
    for row in range(len(y)):
        span = slice(starts[row], starts[row + 1])
        y[row] = np.dot(values[span], x[columns[span]])
    return y


@program(lambda r, scale: (np.tile(np.arange(1, 30_000), scale),))
def collatz(starts):
    def length(n):
        count = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            count += 1
        return count

    return np.array([length(n) for n in starts])
