"""The programs in JAX, with the same loops as `fori_loop`, `scan` and `while_loop`.

There is no port where a slice's length changes from trip to trip. Ints are static. After its
results, a port returns the arguments that the original writes to.
"""

import jax.numpy as jnp
from jax import lax


def shallow_water(height, u, v, steps):
    def step(_, state):
        height, u, v = state
        u = u.at[1:-1].add(-0.0981 * (height[1:] - height[:-1]))
        v = v.at[:, 1:-1].add(-0.0981 * (height[:, 1:] - height[:, :-1]))
        return height - (u[1:] - u[:-1] + v[:, 1:] - v[:, :-1]), u, v

    return lax.fori_loop(0, steps, step, (height, u, v))


def waves(now, steps):
    def step(state, _):
        before, now = state
        around = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2]
        after = jnp.pad(1.2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + 0.2 * around, 1)
        return (now, after), after[100, 100]

    (_, now), probe = lax.scan(step, (now, now), length=steps)
    return now, probe


def conjugate_gradient(b, tolerance):
    def step(state):
        x, r, p, size = state
        q = jnp.pad(p, 1)
        ap = 4.01 * p - q[2:, 1:-1] - q[:-2, 1:-1] - q[1:-1, 2:] - q[1:-1, :-2]
        alpha = size / jnp.vdot(p, ap)
        r = r - alpha * ap
        new = jnp.vdot(r, r)
        return x + alpha * p, r, r + new / size * p, new

    first = jnp.zeros_like(b), b, b, jnp.vdot(b, b)
    return lax.while_loop(lambda state: jnp.sqrt(state[3]) > tolerance, step, first)[0]


def k_means(points, k):
    def step(state):
        count, centres, _ = state
        labels = jnp.linalg.norm(points[:, None] - centres, axis=2).argmin(1)
        sums = jnp.zeros_like(centres).at[labels].add(points)
        moved = sums / jnp.bincount(labels, length=k)[:, None]
        done = jnp.allclose(moved, centres, atol=0.02)
        return count + 1, jnp.where(done, centres, moved), done

    return lax.while_loop(lambda s: (s[0] < 40) & ~s[2], step, (0, points[:k], False))[1]


def smoothing(x, alpha):
    _, y = lax.scan(lambda y, x: (alpha * x + (1 - alpha) * y,) * 2, x[0], x[1:])
    return jnp.concatenate([x[:1], y])


def kalman(observations):
    move, see = jnp.eye(4) + 0.1 * jnp.eye(4, k=2), jnp.eye(2, 4)

    def step(state, z):
        x, p = move @ state[0], move @ state[1] @ move.T + 0.01 * jnp.eye(4)
        gain = p @ see.T @ jnp.linalg.inv(see @ p @ see.T + jnp.eye(2))
        x, p = x + gain @ (z - see @ x), (jnp.eye(4) - gain @ see) @ p
        return (x, p), x

    return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), observations)[1]


def viterbi(transition, emission, seen):
    def step(score, symbol):
        ways = score[:, None] + transition
        return ways.max(0) + emission[:, symbol], ways.argmax(0)

    score, back = lax.scan(step, emission[:, seen[0]], seen[1:])
    _, path = lax.scan(lambda state, row: (row[state],) * 2, score.argmax(), back, reverse=True)
    return jnp.append(path, score.argmax())


def edit_distance(a, b):
    def next_row(above, letter):
        def cell(left, others):
            up, diagonal, other = others
            edited = 1 + jnp.minimum(jnp.minimum(up, left), diagonal)
            return (jnp.where(letter == other, diagonal, edited),) * 2

        _, row = lax.scan(cell, above[0] + 1, (above[1:], above[:-1], b))
        return jnp.concatenate([above[:1] + 1, row]), None

    return lax.scan(next_row, jnp.arange(len(b) + 1), a)[0][-1]


def similarities(x):
    def row(i, s):
        def cell(j, s):
            return s.at[i, j].set(value := x[i] @ x[j]).at[j, i].set(value)

        return lax.fori_loop(0, i + 1, cell, s)

    return lax.fori_loop(0, len(x), row, jnp.zeros((len(x), len(x))))


def textbook_convolution(images, filters):
    def pixel(number, out):
        f, row, column = jnp.unravel_index(number, out.shape[1:])
        patch = lax.dynamic_slice(images, (0, 0, row, column), (*images.shape[:2], 5, 5))
        return out.at[:, f, row, column].set(jnp.sum(patch * filters[f], axis=(1, 2, 3)))

    out = jnp.zeros((len(images), len(filters), 36, 36), "f4")
    return lax.fori_loop(0, out[0].size, pixel, out)


def collatz(starts):
    def step(state):
        n, count = state
        return jnp.where(n % 2 == 0, n // 2, 3 * n + 1), count + 1

    return lax.map(lambda n: lax.while_loop(lambda s: s[0] != 1, step, (n, 0))[1], starts)


def heat_3d(u, steps):
    def step(_, u):
        centre = u[1:-1, 1:-1, 1:-1]
        around = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        around = around + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
        return u.at[1:-1, 1:-1, 1:-1].set(centre + 0.1 * (around - 6 * centre))

    return lax.fori_loop(0, steps, step, u)


def gauss_seidel(u, source, sweeps):
    def row(i, u):
        def cell(j, u):
            around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
            return u.at[i, j].set(0.25 * (around - 1e-4 * source[i, j]))

        return lax.fori_loop(1, u.shape[1] - 1, cell, u)

    return lax.fori_loop(0, sweeps, lambda _, u: lax.fori_loop(1, len(u) - 1, row, u), u)


def life(board, generations):
    def step(_, board):
        shifts = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1) if down or across]
        neighbours = sum(jnp.roll(board, shift, (0, 1)) for shift in shifts)
        return ((neighbours == 3) | ((board == 1) & (neighbours == 2))).astype("uint8")

    return lax.fori_loop(0, generations, step, board)


def floyd_warshall(lengths):
    def through(k, paths):
        def row(i, paths):
            return paths.at[i].set(jnp.minimum(paths[i], paths[i, k] + paths[k]))

        return lax.fori_loop(0, len(paths), row, paths)

    return lax.fori_loop(0, len(lengths), through, lengths)


def biquad_cascade(signal, sections):
    def section(out, coefficients):
        b0, b1, b2, a1, a2 = coefficients

        def step(z, x):
            y = b0 * x + z[0]
            return (b1 * x - a1 * y + z[1], b2 * x - a2 * y), y

        return lax.scan(step, (0.0, 0.0), out)[1], None

    return lax.scan(section, signal, sections)[0]


def lms_filter(signal, wanted, order, rate):
    def step(weights, t):
        window = lax.dynamic_slice(signal, (t - order,), (order,))
        error = wanted[t] - weights @ window
        return weights + rate * error * window, error

    weights, errors = lax.scan(step, jnp.zeros(order), jnp.arange(order, len(signal)))
    return weights, jnp.pad(errors, (order, 0))
