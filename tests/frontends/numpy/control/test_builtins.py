"""Python's own functions, iterators and containers, on values that only the program has."""

import collections
import contextlib
import itertools
import math

import numpy as np
import pytest

import eggtile
from eggtile.errors import Unsupported
from tests.frontends.numpy.control.compare import arguments, check, functions_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Rolled:
    def pivots(a):
        rows = np.zeros(11, int)
        for k in range(11):
            rows[k] = max(range(k, 12), key=lambda i: abs(a[i, k]))
        return rows

    def keys(x, a):
        nearest = min(a, key=lambda row: (row * row).sum())
        return min(x, key=abs), max(enumerate(x), key=lambda pair: pair[1]), nearest + 0

    def a_nan_wins_only_if_it_is_first(x):
        x[0], x[7] = np.nan, np.nan
        return max(range(20), key=lambda i: x[i]), min(range(1, 20), key=lambda i: x[i])

    def coins(k):
        fewest = np.full(16, np.inf)
        fewest[0] = 0
        for n in range(1, 16):
            fewest[n] = min((fewest[n - c] + 1 for c in k[:5] if 0 < c <= n), default=np.inf)
        return fewest

    def longest_rise(x):
        best = np.zeros(20, int)
        for i in range(20):
            best[i] = 1 + max((best[j] for j in range(i) if x[j] < x[i]), default=0)
        return best

    def may_have_no_item(x):
        return max(v for v in x if v > 1.75)

    def may_be_none(x):
        return max((v for v in x if v > 1.75), default=None, key=lambda v: -v)

    def tuples(x):
        return min((abs(v), -i) for i, v in enumerate(x)), max((x[0], x[1]), (x[2], x[3]))

    def products(x):
        return math.prod(x[j] + 3 for j in range(20) if j != 4), math.prod(x + 3, start=2)

    def first_that_passes(x):
        return next((i for i, v in enumerate(x) if v > 1.75), -1), next(v for v in x if v > 0)

    def from_an_iterator(x):
        return np.fromiter((v * v for v in x), "float32")

    def divisors(signed, k):
        pairs = zip(signed[:6], k[:6], strict=True)
        return [
            (math.gcd(a, b, 12), math.lcm(a, b), math.isqrt(b), divmod(int(a), 3)) for a, b in pairs
        ]

    def modular_powers(signed, k):
        return [(pow(int(k[i]) + 1, int(signed[i]), 97), pow(3, i, -7)) for i in range(6)]

    def root_of_a_large_square(k):
        return [math.isqrt((2**30 + int(v)) ** 2 - 1) for v in k]

    def counts_until_it_converges(x):
        errors = []
        for i in itertools.count(1):
            x = np.cos(x)
            errors.append(abs(x - np.cos(x)).max() * i)
            if errors[-1] < 1e-3:
                return x, i, np.array(errors)

    def counts_beside_items(x, k):
        for i in itertools.count(3, 2):
            if i * i > k[0] * 20:
                break
        return i, [n * v for n, v in zip(itertools.count(5), x)]

    def window(x):
        last, total = collections.deque(maxlen=3), 0.0
        for v in x:
            last.append(v)
            total += sum(last) / len(last)
        return total, [*last]

    def leaves_errstate(x):
        total = 0.0
        for v in x:
            with np.errstate(all="ignore"):
                if v > 1.5:
                    break
                total += 1 / (v + 3)
        return total


def halves(x, seen):
    for _ in range(6):
        seen.append(x.sum())
        yield (x := x / 2)


def skip_to_large(values):
    for v in values:
        if v > 1:
            break


class Others:
    def few_items(x, y):
        return max(x[:3]), min(x[0], y[0], key=abs), max(map(abs, x[:5])), max([], default=2)

    def plain_items(x):
        return x * len(max(["a", "abc", "ab"], key=len)) * min({3: 1, 2: 5}, key={3: 1, 2: 5}.get)

    def tuple_with_branches(x):
        return tuple(v if v > 0 else -v for v in x[:6])

    def generator_is_resumed(x):
        odd = (i for i in range(9) if i % 2)
        return x[next(odd)], x[next(odd)], any(i > 4 for i in odd), list(odd)

    def generator_is_searched_twice(x):
        tests = (i == 2 for i in range(4))
        return x * any(tests), list(tests)

    def generator_fills_a_list(x):
        seen = []
        for y in halves(x, seen):
            if y.max() < 0.3:
                break
        return np.array(seen)

    def helper_has_the_only_use(x):
        values = iter(x[:6])
        skip_to_large(values)
        return x

    def counts_by_itself(x):
        numbers = itertools.count()
        for prime in itertools.count(90):
            if all(prime % d for d in range(2, 10)):
                break
        return x[next(numbers)] + x[next(numbers)], str(prime)

    def leaves_errstate_at_any_trip(x):
        for limit in [1.9] * 20:
            with np.errstate(all="ignore"):
                if (x := np.roll(x, 1))[0] > limit:
                    break
        return x

    def queue_grows(x):
        queue = collections.deque()
        for v in x[:8]:
            queue.append(v)
        return len(queue)


@pytest.mark.parametrize("fn", functions_of(Rolled), ids=lambda fn: fn.__name__)
def test_it_is_a_loop(fn):
    assert check(fn, seeds=(0, 1))[0] > 0


@pytest.mark.parametrize("fn", functions_of(Others), ids=lambda fn: fn.__name__)
def test_it_is_as_in_python(fn):
    check(fn, seeds=(0, 1))


def resumes(x):
    values = iter(x)
    for v in values:
        if v > 1:
            break
    return sum(values)


def resumes_after_a_helper(x):
    values = iter(x)
    skip_to_large(2 * v for v in values)
    return sum(values)


def resumes_a_search(x):
    pairs = enumerate(x)
    return any(v > 1 for _, v in pairs), [i for i, _ in pairs]


def skips_an_item(x):
    values, total = iter(x), 0.0
    for v in values:
        if v > 1:
            total += next(values, 0.0)
    return total


def never_runs_out(x):
    for y in itertools.repeat(x[0]):
        if y > 0:
            break


def counts_in_a_dict(k):
    return len(dict.fromkeys(k, 1))


def int_as_an_axis(x, k):
    return np.flip(x, int(k[0]) * 0)


@contextlib.contextmanager
def managed():
    yield


def leaves_a_manager(x):
    for v in x:
        with managed(), np.errstate(all="ignore"):
            if v > 1:
                break
            x = x + 1


@pytest.mark.parametrize(
    ("fn", "text"),
    [
        (resumes, "`values` holds an iterator"),
        (resumes_after_a_helper, "which `values` still holds"),
        (resumes_a_search, "iterator"),
        (skips_an_item, "`values` holds an iterator"),
        (never_runs_out, "still goes on .* it runs over an iterator"),
        (counts_in_a_dict, "a dict's key"),
        (int_as_an_axis, "a traced int"),
        (leaves_a_manager, "leaves a `with` early"),
    ],
)
def test_it_is_refused_at_its_line(fn, text):
    with pytest.raises(Unsupported, match=rf"test_builtins.py:\d+: .*{text}"):
        eggtile.jit(fn)(*arguments(fn))
