"""Loops as people write them. The classes only group the functions."""

import itertools
import math
import types
from dataclasses import dataclass

import numpy as np
import pytest

from tests.frontends.numpy.control.compare import check, functions_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@dataclass
class Body:
    position: np.ndarray
    speed: np.ndarray


def steps_to_one(n):
    count = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        count += 1
    return count


def first_above(values, limit):
    for i, value in enumerate(values):
        if value > limit:
            return i
    return -1


def position_of(values, wanted):
    for i in range(len(values)):
        if values[i] == wanted:
            return i
    return None


class Rolled:
    def accumulate(x):
        total = 0
        for i in range(len(x)):
            total += x[i]
        return total, i

    def float32_from_a_python_number(h):
        exact, rounded = 0.0, 0.1
        for value in h:
            exact += value
            rounded = rounded * 0.5 + value
        return exact, rounded

    def recurrence(x, rate):
        y = np.empty_like(x)
        y[0] = x[0]
        for t in range(1, len(x)):
            y[t] = rate * x[t] + (1 - rate) * y[t - 1]
        return y

    def steps_and_reversal(x):
        out = np.zeros(20)
        for i in range(18, 2, -3):
            out[i] = x[i] + out[i + 1]
        for i in reversed(range(1, 19, 2)):
            out[i] += x[-i]
        return out

    def wraps_around(x):
        for i in range(len(x)):
            x[i] += x[i - 1] * x[(i + 3) % 20]

    def triangle(a):
        s = np.zeros((12, 12))
        for i in range(12):
            for j in range(i + 1):
                s[i, j] = s[j, i] = a[i] @ a[j]
        return s

    def shrinking_slices(a, x):
        a += 20 * np.eye(12)
        for k in range(11):
            factors = a[k + 1 :, k] / a[k, k]
            a[k + 1 :, k:] -= np.outer(factors, a[k, k:])
        for k in reversed(range(12)):
            x[k] = (x[k] - a[k, k + 1 :] @ x[k + 1 : 12]) / a[k, k]

    def clipped_slices(x):
        out = np.zeros(20)
        for i in range(20):
            out[i] = x[max(0, i - 2) : i + 3].mean() + x[i - 2 : i].sum() + x[i::-2].max()
        for i in range(0, 20, 3):
            out[i : i + 3] += x[i : min(i + 3, 20)]
        return out

    def slices_by_data(starts, k, x, y):
        out = np.zeros(8)
        for row in range(8):
            span = slice(starts[row], starts[row + 1])
            out[row] = np.dot(x[span], y[k[span]])
        return out

    def any_slices_by_data(signed, x):
        return [x[signed[i] : signed[i + 1]].sum() + x[signed[i] :: -1].sum() for i in range(19)]

    def windows_by_data(k, x, y):
        total = 0.0
        for start in k % 16:
            total += x[start : start + 4] @ y[:4]
        return total

    def bounds_from_data(starts, x):
        out = np.zeros(8)
        for row in range(8):
            for j in range(starts[row], starts[row + 1]):
                out[row] += x[j]
        return out

    def steps_from_data(k):
        marks = np.zeros(60, int)
        for i in range(2, 12):
            for j in range(i * i, 60, i):
                marks[j] += k[i]
        return marks

    def histogram(k, x):
        counts = np.zeros((4, 20))
        for i, (bin, weight) in enumerate(zip(k, x, strict=True)):
            counts[i % 4][bin] += weight
            counts[0, 0] += 1
        return counts

    def edit_distance(k, signed):
        d = np.zeros((9, 11), int)
        d[:, 0], d[0] = np.arange(9), np.arange(11)
        for i in range(1, 9):
            for j in range(1, 11):
                if k[i - 1] % 3 == signed[j - 1] % 3:
                    d[i, j] = d[i - 1, j - 1]
                else:
                    d[i, j] = 1 + min(d[i - 1, j], d[i, j - 1], d[i - 1, j - 1])
        return d[-1, -1]

    def while_in_a_helper(k):
        return np.array([steps_to_one(n) for n in k + 1])

    def until_it_converges(x, rate):
        error, trips = 1.0, 0
        while error > 1e-3:
            new = rate * np.roll(x, 1)
            error, x = abs(new - x).max(), new
            trips += 1
        return x, trips

    def while_true(x):
        while True:
            x *= 0.5
            if abs(x).max() < 0.01:
                break
        return x

    def while_with_continue(x):
        i, total = 0, 0.0
        while i < 20 and total < 3:
            i += 1
            if x[i - 1] < 0:
                continue
            total += x[i - 1]
        return i, total

    def long_while_on_python_numbers(x):
        t = 0.0
        while t < 20:
            x = x * 0.5 + t
            t += 0.125
        return x

    def binary_search(x, y):
        table, found = np.cumsum(abs(x)), np.zeros(20, int)
        for i in range(20):
            low, high = 0, 20
            while low < high:
                middle = (low + high) // 2
                if table[middle] < 8 * y[i]:
                    low = middle + 1
                else:
                    high = middle
            found[i] = low
        return found

    def insertion_sort(x):
        for i in range(1, len(x)):
            key, j = x[i], i - 1
            while j >= 0 and x[j] > key:
                x[j + 1] = x[j]
                j -= 1
            x[j + 1] = key

    def break_continue_else(x):
        total = 0.0
        for i in range(20):
            if x[i] < 0:
                continue
            total += x[i]
            if total > 8:
                break
            x[i] = total
        else:
            total = -total
        return total, i

    def early_returns(a):
        for i in range(12):
            for j in range(12):
                if a[i, j] + a[j, i] > 3.5:
                    return i, j
        return -1, first_above(a[0], 1)

    def search_from_infinity(x, k):
        best, where, least = -np.inf, -1, math.inf
        for i, value in enumerate(x):
            if value > best:
                best, where = value, i
            least = min(least, k[i])
        return best, where, least

    def starts_as_none(a):
        previous, total = None, 0
        for row in a:
            if previous is not None:
                total = total + row * previous
            previous = row
        return total

    def assigned_by_the_trip_before(x):
        for i in range(20):
            if i > 0:
                x[i] += before  # noqa: F821
            before = x[i] / 2  # noqa: F841

    def scalars_swap(x):
        p, q = 0.0, 1.0
        for value in x:
            p, q = q, p + value * q
        return p, q

    def arguments_swap(x, y):
        for _ in range(7):
            y[1:-1] = (x[2:] + x[:-2]) / 2
            x, y = y, x
        return x

    def arguments_swap_until_done(x, y):
        for _ in range(50):
            y[1:-1] = (x[2:] + x[:-2]) / 4
            if abs(x - y)[1:-1].max() < 0.2:
                break
            x, y = y, x
        return x + 0

    def three_rotate(x):
        old, now, new = np.zeros(20), x.copy(), np.zeros(20)
        for _ in range(11):
            new[1:-1] = now[2:] + now[:-2] - old[1:-1]
            old, now, new = now, new, old
        now[0] = 3
        return now, old

    def written_and_then_replaced(x):
        for _ in range(9):
            x[0] = x[1]
            x = x * 0.5 + 1
        x[2] = 0
        return x

    def first_is_an_alias(x):
        old, change = x, 0.0
        for _ in range(9):
            x *= 0.5
            change += abs(x - old).sum()
            old = x.copy()
        return change

    def plain_arrays_are_written_too(x):
        counts, marks = np.zeros(3), np.zeros(2)
        for value in x:
            counts += 1
            np.add(marks, 2, out=marks)
            if value > 0:
                counts[0] = 0
        return counts, marks

    def packed_index(a):
        out, at = np.zeros(144), 0
        for i in range(12):
            for j in range(12):
                out[at] = a[j, i]
                at += 1
        return out[: at - 1], [0, 1][at - 144]

    def appended(x):
        values, rows, pairs = [x[0]], [], []
        for i in range(1, 20):
            values.append(values[-1] * 0.5 + x[i])
            x = x + 1
            rows.append(x[:3])
            pairs.append((i, {"at": x[i]}))
        stacks = np.stack(rows, 1), np.concatenate(rows), np.vstack(rows), np.hstack(rows)
        return values, stacks, pairs, len(rows), sum(values), max(values), values[3:5], rows[2] + 0

    def appended_side_by_side(x):
        times, values = [0.0], [x[0]]
        for t in range(19):
            times.append(times[t] + 0.5)
            values.append(values[t] / 2 + x[t])
        return np.array([times, values]), np.column_stack((times, values))

    def appended_and_read_back(a):
        basis = [a[0] / 8]
        for k in range(11):
            basis.append(a @ basis[k] / 8 - basis[k // 2])
        return np.array(basis)

    def list_is_unpacked(x, k):
        pair = [x[0], x[1]]
        for i in range(k[0]):
            pair[i % 2] += pair[1 - i % 2]
        first, *rest = pair
        return first, rest

    def appended_at_times(x):
        kept = []
        for i, value in enumerate(x):
            if value > 0:
                kept.append(i * value)
            if len(kept) > 7:
                break
        return kept, np.array(kept), np.sum(kept)

    def appended_until_done(x):
        sizes = []
        while abs(x).max() > 0.01:
            x = x * 0.75
            sizes.append(abs(x).max().item())
        return sizes

    def finds_or_not(x):
        found = position_of(x, 2)
        if found is not None:
            x[found] = 9
        return position_of(x, 1.75), "done" if x[0] > 0 else 0

    def may_return_its_argument(x):
        while x[0] > 0:
            x = x - 1
        return x

    def appended_by_an_inner_loop(a):
        found = []
        for i in range(12):
            for j in range(i):
                found.append(a[i, j])
        return np.array(found)

    def comprehensions(a, x):
        table = np.array([[a[i, j] * x[j] for j in range(12)] for i in range(12)])
        return table, [[a[i, j] for j in range(6)] for i in range(6)], [v for v in x if v > 0]

    def generators(x, k):
        total = sum(x[i] * x[i - 1] for i in range(1, 20) if x[i] > 0)
        return total, max(abs(v) for v in x), any(k[i] > 17 for i in range(20)), all(x > -3), sum(x)

    def list_as_a_table(k):
        ways, costs = [0] * 21, [0.5, 1.5, 2.5]
        for i in range(1, 21):
            ways[i] = max(ways[i - 1], ways[k[i - 1] % i] + costs[i % 3])
        return ways

    def containers(x, y):
        state, body = {"t": 0.0, "x": x}, Body(x, y)
        pair, scope = (x, 0), types.SimpleNamespace(total=0.0)
        for i in range(8):
            state["t"] += 0.5
            state["x"] = state["x"] * state["t"]
            body = Body(body.position + body.speed, body.speed * 0.5)
            pair = (pair[0] + i, pair[1] + 1)
            scope.total += x[i]
        return state, body.position, pair, scope.total

    def closures(x):
        total = 0.0

        def add(value):
            nonlocal total
            total += value

        for i in range(20):
            add(sum([x[i] * w for w in (1, 2)]))
        return total

    def products_of_ranges(a):
        for i, j in itertools.product(range(1, 6), range(0, 12, 2)):
            a[i, j] += a[i - 1, j]
        for at in np.ndindex(3, 4):
            a[at] *= 2

    def python_arithmetic(x, small):
        seed, out = int(small[0]), np.zeros(20)
        for i in range(20):
            seed = (seed * 1103 + 12345) % 2**20 ^ (i << 2)
            out[i] = (
                math.sin(i) + int(x[i]) + round(x[i]) + math.floor(x[i]) + (-1) ** i * (seed & 7)
            )
            out[i] += i / 4 + (i in (3, 5)) + (not i)
        return out, seed

    def inside_with(x):
        with np.errstate(all="ignore"):
            for i in range(20):
                x[i] = 1 / (x[i] + 9) if i % 2 else x[i]

    def index_out_of_range(x, signed):
        for i in range(20):
            x[i] = x[2 * signed[i]]

    def counter_out_of_range(x):
        for i in range(20):
            x[i] = x[i + 1]

    def guarded_index(x):
        for i in range(20):
            if i + 1 < 20:
                x[i] = x[i + 1]

    def maximum_of_nothing(starts, x):
        return [x[starts[i] : starts[i + 1]].max() for i in range(8)]

    def raises_in_a_trip(x):
        for i in range(20):
            x[i] *= 2
            if x[i] > 3.9:
                raise KeyError("too large")

    def divides_by_zero(k):
        return [60 // int(n) for n in k]


class Unrolled:
    def short(x):
        for i in range(3):
            x = x + i
        return x

    def over_layers(x):
        layers = [x * i for i in range(4)] + [x] * 4
        for i in range(8):
            x = x + layers[i]
        return x

    def needs_the_counter(a):
        for i in range(6):
            a = a + a.sum(axis=i % 2) * len(str(i))
        return a

    def grows(x):
        for i in range(6):
            x = np.append(x, x[i])
        return x

    def reads_no_input(x):
        table = np.zeros(20)
        for i in range(20):
            table[i] = i * i
        return x[np.argsort(-table)]

    def big_integers(x):
        factorial, total = 1, 0.0
        for i in range(1, 25):
            factorial *= i
            total += x[0] / factorial
        return total

    def shares_an_iterator(x):
        weights = iter([1, 2, 3, 4, 5, 6])
        for i in range(6):
            x[i] *= next(weights)

    def shares_a_zip(x, y):
        pairs = zip(x, y, strict=True)
        return [next(pairs)[0] for _ in range(6)]

    def appends_what_it_writes(x):
        history = []
        for _ in range(6):
            x += 1
            history.append(x)
        return np.array(history)

    def keeps_a_view(a):
        row = a[0]
        for i in range(1, 8):
            a[i - 1] *= 2
            a[i] += row
            row = a[i]

    def ends_with_an_older_dict(x):
        older, latest = {"value": x[0]}, {"value": x[1]}
        for i in range(8):
            x[i] += latest["value"]
            latest = older
        latest["value"] = x[5] + 1
        return older["value"]

    def sorts_its_list(x):
        found = [x[i] for i in range(8)]
        found.reverse()
        return found

    def catches_an_index(x):
        for i in range(15, 24):
            try:
                x[i] += 1
            except IndexError:
                x[0] += 1

    def count_is_needed_afterwards(x):
        count = 0
        for i in range(9):
            x = x + 1
            count += i
        return x, "ab"[count % 2]


@pytest.mark.parametrize("fn", functions_of(Rolled), ids=lambda fn: fn.__name__)
def test_a_loop_is_rolled(fn):
    assert check(fn)[0] > 0


@pytest.mark.parametrize("fn", functions_of(Unrolled), ids=lambda fn: fn.__name__)
def test_a_loop_is_unrolled(fn):
    assert check(fn)[0] == 0
