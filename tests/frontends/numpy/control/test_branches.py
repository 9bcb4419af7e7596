"""Branches on traced values. The classes only group the functions."""

import numpy as np
import pytest

from eggtile.errors import Unsupported
from tests.frontends.numpy.control.compare import arguments, check, functions_of
from tests.programs import run


def sign(value):
    if value > 0:
        return 1
    elif value < 0:
        return -1
    return 0


class Compiled:
    def if_else(x):
        if x[0] > 0:
            x = x * 2
        elif x[1] > 0:
            x = x + 1
        else:
            x = -x
        return x

    def and_or_not(x):
        if (x[0] > 0 and not x[1] > 0) or -1 < x[2] < 1:
            x[3] = 9
        else:
            x[4:] += x[5] or x[6]
        return x[7] > 0 and x[8] > 0

    def in_an_expression(x):
        return np.maximum(x, x[0] if x[1] > 0 else 0.5) * sign(x[2])

    def chooses_a_function(x):
        return (np.sin if x[0] > 0 else np.cos)(x)

    def a_python_int_does_not_wrap(small, x):
        pixel = small[0] // 4 if x[0] > 0 else 255
        return x[0] * (pixel + 100)

    def returns_from_a_with(x):
        with np.errstate(all="ignore"):
            if x[0] > 0:
                return x * 2
            return x + 1

    def swaps_at_times_in_a_short_loop(x, y):
        for i in range(3):
            if x[i] > 0:
                x, y = y, x
            x[5] += 1

    def chooses_a_word(x):
        mode, part = ("long", x[:9]) if x[0] > 0 else ("short", x[:2])
        return part.sum() * len(mode)

    def assigned_on_one_side(x):
        if x[0] > 0:
            y = x + 1
        return (y * 2 if x[0] > 0 else x).sum()

    def writes_to_one_of_two(x, y):
        target = x if x[0] > y[0] else y
        target[1] = 7

    def side_not_taken_raises_nothing(x, signed):
        return x[2 * signed[0]] if abs(signed[0]) < 10 else x[0]

    def loop_on_one_side(x):
        if x[0] > 0:
            x[0] = 0
            for i in range(1, 20):
                x[i] += x[i - 1]

    def endless_on_the_side_not_taken(x):
        value = x[0]
        if value > 0:
            while value < 100:
                value *= 2
        return value

    def breaks_a_short_loop(x):
        for scale in (1, 2, 4):
            x = x * scale
            if x[0] > 1:
                break
        return x, scale

    def changes_a_list_and_a_dict(x):
        values, counts = [x[0]], {"up": 0}
        if x[1] > 0:
            values.append(x[2])
            counts["up"] += 1
        return values, counts

    def plain_array_on_one_side(x):
        marks = np.zeros(3)
        if x[0] > 0:
            marks[1] = 2
            marks += 1
        return marks

    def raises(x):
        if x[0] <= 0:
            raise AssertionError("not positive")
        return x[1] if x[2] > 0 else x[3]

    def returns_unlike_things(x):
        if x[0] > 1:
            return None
        return (x[:3], "short") if x[0] > 0 else (x * 2, "long")

    def returns_an_argument(x, y):
        chosen = x if x[0] > 1 else y if x[0] > -1 else x + y
        return x if chosen is y and x[1] > 1 else chosen

    def slice_by_data(x, k):
        return x[: k[0]].sum() if k[1] > 9 else x[k[0] :].sum(), x[k[1] :] * 2


class Refused:
    def shapes_differ(x):
        """`y` is float64[2] or float64[3]"""
        y = x[:2]
        for i in range(x.argmax()):
            y = np.append(y, x[i])
        return y

    def result_is_used_untested(x):
        """which is None or float64"""
        return (lambda: None if x[0] > 0 else x[1])() + 1

    def prints(x):
        """prints, warns or logs"""
        if x[0] > 0:
            print("above")

    def caught_by_the_caller(x):
        """an `except` may catch that"""

        def positive(value):
            if value < 0:
                raise ValueError
            return value

        try:
            return positive(x[0])
        except ValueError:
            return x[1]


@pytest.mark.parametrize("fn", functions_of(Compiled), ids=lambda fn: fn.__name__)
def test_a_branch_gives_numpys_answer(fn):
    assert check(fn, range(6))[1] > 0


def test_a_refusal_leaves_no_with_open():
    def fn(x):
        with np.errstate(over="ignore"):
            for i in range(x.argmax()):
                print(x[i])

    before = np.geterr()
    with pytest.raises(Unsupported):
        run(fn, arguments(fn))
    assert np.geterr() == before


@pytest.mark.parametrize("fn", functions_of(Refused), ids=lambda fn: fn.__name__)
def test_a_refusal_names_the_cause(fn):
    with pytest.raises(Unsupported, match=r"^test_branches\.py:\d+: ") as raised:
        run(fn, arguments(fn))
    assert fn.__doc__ in str(raised.value)
