"""Expressions in named dimensions, against the same arithmetic on ints."""

import itertools
import math
import operator
import random

import pytest

from eggtile.errors import InvalidValue, Unsupported
from eggtile.ir import build
from eggtile.ir.binding import bind
from eggtile.ir.dims import Dim, Local, evaluate, least, most, named, quotients
from eggtile.ir.dtypes import FLOAT32
from eggtile.ir.indexmap import identity_map, reshape_groups, reshape_map, slice_map
from eggtile.ir.sized import Assumptions

a, b, c = map(named, "abc")
POINTS = [dict(zip("abc", p, strict=True)) for p in itertools.product((0, 1, 2, 5, 12), repeat=3)]


def random_expression(rng, depth, divides=True):
    """An extent, and its value at each of `POINTS` by Python's own arithmetic, or None."""
    if depth == 0 or rng.random() < 0.15:
        leaf = rng.choice([a, b, c, a, rng.randint(-3, 9)])
        return leaf, [evaluate(leaf, point) for point in POINTS]
    x, xs = random_expression(rng, depth - 1, divides)
    y, ys = random_expression(rng, depth - 1, divides)
    function = rng.choice([operator.add, operator.sub, operator.mul])
    if divides and rng.random() < 0.4:
        function = rng.choice([operator.floordiv, operator.mod])
        if not isinstance(y, Dim) or rng.random() < 0.7:
            y = rng.choice([1, 2, 2, 3, 4, 6, 8, -2])
            ys = [y] * len(POINTS)
        else:  # a named divisor is positive, and what it divides is not negative
            tops = [q.of for q in quotients(function(x, y))]
            ys = [
                v if v and v > 0 and all(evaluate(top, point) >= 0 for top in tops) else None
                for v, point in zip(ys, POINTS, strict=True)
            ]
    pairs = zip(xs, ys, strict=True)
    return function(x, y), [None if None in pair else function(*pair) for pair in pairs]


@pytest.mark.parametrize("seed", range(4))
def test_arithmetic_and_bounds(seed):
    rng = random.Random(seed)
    for _ in range(100):
        x, values = random_expression(rng, 3)
        bounds = {n: rng.choice([(0, 2), (1, 5), (2, math.inf), (5, 12)]) for n in "ab"}
        ranges = [(least(x, known), most(x, known)) for known in ({}, bounds)]
        for point, value in zip(POINTS, values, strict=True):
            if value is not None:
                assert evaluate(x, point) == value, (x, point)
                inside = all(low <= point[n] <= high for n, (low, high) in bounds.items())
                assert all(low <= value <= high for low, high in ranges[: 1 + inside]), (x, point)


def test_polynomials_have_one_form():
    rng = random.Random(0)
    for _ in range(100):
        x, y, z = (random_expression(rng, 2, divides=False)[0] for _ in range(3))
        assert (x + y) * z == z * y + x * z
        assert hash(x * y - z) == hash(-z + y * x)
        assert x + y - x == y
        assert y == 0 or x * y // y == x


def test_quotients_simplify():
    assert (2 * a + 1) // 2 == a
    assert a // 2 // 3 == a // 6 == (2 * a + 1) // 12
    assert -(-a // 8) == (a + 7) // 8
    assert (0 // a, 4 * a % 2, a * b % b) == (0, 0, 0)
    assert (least(a % 4, {}), most(a % 4, {}), least(a - a // 2, {})) == (0, 3, 0)
    assert least(a // b, {"a": (9, 9), "b": (0, 3)}) == 0


def test_order_is_known_or_refused():
    assert a + 1 > a > 1
    for question in (lambda: a > b, lambda: a < 5, lambda: range(a)):
        with pytest.raises(Unsupported):
            question()


def test_a_sized_is_not_its_typical_value():
    n = Assumptions({"a": 64}, {}).of(a)
    assert (b + n, a * b // n) == (a + b, b)


@pytest.mark.parametrize(
    "of", [lambda n: n, Assumptions({"a": 8, "b": 8}, {}).of], ids=["Dim", "Sized"]
)
def test_shapes(of):
    m, n = of(a), of(b)
    assert reshape_map(identity_map((m * n,)), (m, n)).steps == ((n, 1),)
    assert reshape_map(identity_map((m, n)), (n, m)) is None
    assert [*reshape_groups((m, n, 4), (m * n, 2, 2))] == [([0, 1], [0]), ([2], [1, 2])]
    assert slice_map([m - 1, n], [1, 0], [1, 1]).leader(0) == 0
    assert slice_map([m - 1, n], [1, n - 1], [1, -1]).fits((m, n))
    assert not slice_map([m], [0], [1]).fits((n,))
    assert not slice_map([4], [0], [1]).fits((n,))
    x = build.input_("x", (m, n), FLOAT32)
    assert build.concatenate([x, x], 0).shape == (2 * m, n)
    with pytest.raises(InvalidValue, match="never broadcasts"):
        build.map_("add", x, build.transpose(x, [1, 0]))


def test_a_long_chain_of_bounds_is_followed_once():
    size = 1000
    for n in range(60):
        size = named(Local(f"count#{n}", size))
    assert most(size, {}) == 1000


def test_binding():
    shapes = {"k": (a + b, 2 * c + 1), "q": (b, 4), "m": (a * b,)}
    assert bind(shapes, {"k": (7, 1), "q": (2, 4), "m": (10,)}) == {"a": 5, "b": 2, "c": 0}


@pytest.mark.parametrize(
    ("declared", "given", "message"),
    [
        ((a,), (7,), r"a is 5 in 'x' \(axis 1\) but 7 in 'y' \(axis 0\)"),
        ((2 * a,), (7,), r"a is 5 in 'x' \(axis 1\) but 2 \* a is 7 in 'y'"),
        ((a + b,), (4,), r"a \+ b cannot be 4 in 'y' \(axis 0\), since a is 5 in 'x'"),
        ((2 * b,), (3,), r"2 \* b cannot be 3 in 'y'"),
        ((a,), (5, 1), r"'y' must have shape \(a,\), not \(5, 1\)"),
        ((a, 2), (5, 3), r"'y' must have shape \(a, 2\), not \(5, 3\)"),
        ((a * b,), (5,), "a call cannot tell b from 'y'"),
    ],
)
def test_shapes_that_disagree(declared, given, message):
    with pytest.raises(InvalidValue, match=message):
        bind({"x": (3, a), "y": declared}, {"x": (3, 5), "y": given})
