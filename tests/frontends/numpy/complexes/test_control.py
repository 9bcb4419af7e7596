"""Complex arrays and numbers in loops and branches, which stay rolled."""

import cmath

import numpy as np
import pytest

import eggtile as et
from tests.frontends.numpy.control.compare import check, functions_of


class Rolled:
    def mandelbrot(x, y):
        c = x + 1j * y[:, None]
        z, counts = np.zeros_like(c), np.zeros(c.shape, int)
        for _ in range(20):
            inside = np.abs(z) <= 2
            z[inside] = z[inside] ** 2 + c[inside]
            counts += inside
        return counts

    def escape_times(x, y):
        times = np.zeros(len(x), int)
        for i in range(len(x)):
            z, c = 0j, complex(x[i], y[i]) / 2
            while abs(z) <= 2 and times[i] < 12:
                z = z * z + c
                times[i] += 1
        return times

    def totals_from_python_numbers(z, c):
        a, b, narrow = 0, 0j, 0.0
        for i in range(12):
            a, b, narrow = a + z[i], b * 0.5 + z[i].conjugate(), narrow + c[i, i]
        return a / 12, b.real, abs(b), narrow

    def recurrence_in_place(z, turn):
        for i in range(1, len(z)):
            z[i] += turn * z[i - 1]

    def real_at_first(x, turn):
        for _ in range(30):
            x = np.roll(x, 1) * turn + 1
        return x

    def parts_in_turn(c):
        for i in range(11):
            c.real[i] += c.imag[i + 1]
            c[i + 1].imag -= c[i].real
        return c.real

    def elimination(c):
        c = c + 8 * np.eye(12)
        for k in range(11):
            c[k + 1 :, k:] -= np.outer(c[k + 1 :, k] / c[k, k], c[k, k:])
        return np.triu(c)

    def product_by_hand(c):
        out = np.zeros((12, 12), complex)
        for i in range(12):
            for j in range(12):
                out[i, j] = c[i] @ c[:, j].conj()
        return out

    def newton(z):
        w = z + 3
        while abs(w**3 - 1).max() > 1e-9:
            w = w - (w**3 - 1) / (3 * w**2)
        return w

    def branches(z):
        best = 0j
        for value in z:
            if value.imag > 0 and value:
                best = value if abs(value) > abs(best) else best
            else:
                z[0] = 1j
        return best

    def lists(z, turn):
        seen, state = [], z[:3]
        for value in z:
            state = state * turn + value
            seen.append(state)
        return np.array(seen), sum(value * turn for value in z), [w.real + 1j for w in z]

    def swapped(z):
        old, new = z.copy(), np.zeros_like(z)
        for _ in range(15):
            new[1:] = 0.5j * old[:-1] + 1
            old, new = new, old
        return old, new

    def through_floats(z):
        for _ in range(40):
            z = (z.view(float)[::-1] * 0.5 + 1).view(complex)
        return z

    def functions_of_cmath(x, y):
        total = 0j
        for a, b in zip(x, y, strict=True):
            w = complex(a, b) + 3
            total += cmath.exp(1j * a) + cmath.sqrt(w) + cmath.log(w, 2)
            total += cmath.rect(*cmath.polar(w))
            total += cmath.phase(w) + cmath.isnan(w) + cmath.atanh(w) + w**-2 + 2**w + complex(w, w)
        return total

    def division_by_zero(x, y):
        total = 0j
        for a, b in zip(x, y, strict=True):
            total += 1 / complex(a // 1, b // 1)
        return total

    def written_out(z, turn):
        def step(i, state):
            w, total = state
            return et.branch(z[i].real > 0, lambda: w * turn, lambda: w + 1), total + w[i]

        return et.loop(20, step, (z, 0j))


@pytest.mark.parametrize("fn", functions_of(Rolled))
def test_it_is_rolled(fn):
    loops, _ = check(fn, seeds=(0, 1))
    assert loops
