"""Variables that are one of several unlike things. The classes only group the functions."""

import enum
import types

import numpy as np
import pytest

from eggtile.errors import Unsupported
from eggtile.ir import tensor as ir
from tests.frontends.numpy.control.compare import arguments, check, functions_of
from tests.programs import interpret, run

SETTINGS = {"rate": 0.5}


class Mode(enum.Enum):
    IDLE = 1
    RISING = 2
    FALLING = 3


class Tracker:
    def __init__(self):
        self.best, self.mode = None, "off"

    def see(self, row):
        if row[0] > 1 and (self.best is None or row.sum() > self.best.sum()):
            self.best, self.mode = row * 2, "on"


class Rolled:
    def assigned_under_a_condition(x):
        best = -np.inf
        for i, value in enumerate(x):
            if value > best:
                best, span = value, (i, i + 1)
        return best, span

    def may_never_be_assigned(x):
        for value in x[:8]:
            if value > 1.6:
                found = value
        return found

    def assigned_by_an_inner_loop(a):
        total = 0.0
        for row in a:
            for value in row:
                if value > 1.5:
                    last = value + row[0]
            total += last
        return total

    def kept_from_an_earlier_outer_trip(a):
        for i in range(12):
            for j in range(5):
                if a[i, j] > 1.5:
                    at = i * 5 + j
        return at

    def read_only_once_assigned(x):
        seen, total = False, 0.0
        for value in x:
            if seen:
                total += previous  # noqa: F821
            if value > 0:
                seen, previous = True, value  # noqa: F841
        return total

    def loop_may_have_no_trip(x, k):
        for i in range(k[0] - 9):
            last = x[i]
        return last

    def unassigned_cell(x):
        for value in x[:8]:
            if value > 1.6:
                scale = value
        return [scale * n for n in (1, 2)]

    def none_or_a_position(x):
        best = at = None
        for i in range(8):
            if x[i] > 1 and (best is None or x[i] > best):
                best, at = x[i], i
        return -1 if best is None else at + 1, best

    def none_is_used(x):
        best = None
        for value in x[:8]:
            if value > 1.6:
                best = value
        return best + x

    def none_or_a_dict(x, y):
        least, kept = 30.0, None
        for i in range(9):
            x = x - y * 0.25
            if (loss := abs(x).sum()) < least:
                least, kept = loss, {"x": x.copy(), "step": i}
        return kept

    def none_or_an_argument(x, y):
        chosen = None
        for i in range(6):
            if x[i] > 1.5:
                chosen = y
        return chosen

    def made_when_needed(a):
        total = None
        for row in a:
            if row[0] > 1:
                if total is None:
                    total = np.zeros(12)
                total += row
        return total

    def words(x):
        state, count = "low", 0
        for value in x:
            if state == "low" and value > 0.5:
                state, count = "high", count + 1
            elif state in ("high", "peak") and value < -0.5:
                state = "low"
            elif state == "high" and value > 1:
                state = "peak"
            count += {"low": 0, "high": 10, "peak": 100}[state]
        return state.upper(), count

    def members(x):
        mode, total = Mode.IDLE, 0.0
        for value in x:
            match mode:
                case Mode.IDLE if value > 0:
                    mode = Mode.RISING
                case Mode.RISING if value < 0:
                    mode = Mode.FALLING
                case Mode.FALLING:
                    mode = Mode.IDLE
            total += value * mode.value
        return total, mode.name

    def takes_turns(x):
        turn = "left"
        for i in range(19):
            x[i] += len(turn)
            turn = "right" if turn == "left" else "left"
        return turn

    def in_a_while_loop(x):
        state, i = "seek", 0
        while state != "done" and i < 20:
            if x[i] > 1:
                state = "done" if state == "armed" else "armed"
            i += 1
        return state, i

    def attributes(a):
        tracker = Tracker()
        for row in a[:6]:
            tracker.see(row)
        return tracker.best, len(tracker.mode)

    def items(x):
        state = {"at": None, "word": "a"}
        for i in range(12):
            if x[i] > 1.5:
                state["at"], state["word"] = i, "bb"
            x[i] += len(state["word"])
        return state

    def item_of_a_tuple(x):
        pair = (0.0, None)
        for value in x:
            total, last = pair
            pair = (total + (last or 1), value if value > 0 else None)
        return pair

    def shapes(x):
        for i in range(9):
            part = x[:2] if x[i] > 0 else x[:3]
        return part.sum()

    def helpers_result(x):
        def positive(value):
            return value if value > 0 else None

        for value in x:
            last = positive(value)
        return last

    def many_together(x):
        for i, value in enumerate(x):
            if value > 1:
                p, q, r, s, t, u, v = i, value, value * 2, x * value, i + 1, value + 1, "s"
        return p, q, r, s, t, u, v

    def a_test_of_one_tells_another(a):
        best = row = None
        for i in range(12):
            if a[i, 0] > 1.5 and (best is None or np.dot(row, a[i]) > best):
                best, row = a[i, 1], a[i].copy()
        return None if best is None else np.dot(row, a[0])

    def a_flag_tells(a):
        found, row = False, None
        for i in range(6):
            if a[i, 0] > 1.5:
                found, row = True, a[i].copy()
        return np.dot(row, a[0]) if found else None

    def list_of_words(x):
        states, state = ["start"], "a"
        for value in x:
            if value > 1:
                state = "b" if state == "a" else "a"
            states.append(state)
        return states, states[-2] == "a"

    def list_with_gaps(x):
        pairs = [(i, x[i] if x[i] > 0 else None) for i in range(20)]
        total = 0.0
        for _, value in pairs:
            total += 9 if value is None else value
        return pairs, total

    def item_is_matched(x):
        state = [None]
        for value in x[:6]:
            if value > 1:
                state[0] = (value, 1)
        match state[0]:
            case (first, second):
                return first + second

    def item_is_asked_about(x):
        state = [None]
        for value in x[:6]:
            if value > 1:
                state[0] = np.sin
        return callable(state[0])

    def item_is_given_to_numpy(x):
        state = [None]
        for value in x[:6]:
            if value > 1:
                state[0] = value
        return np.isscalar(state[0])

    def is_a_dict_from_outside(x):
        chosen = None
        for value in x[:6]:
            if value > 1:
                chosen = SETTINGS
        return chosen is SETTINGS

    def read_by_later_loops(x, y):
        cut = None
        for i in range(6):
            if x[i] > 1.5:
                cut = x[i]
        for weight in [1, 2]:
            for i in range(20):
                y[i] += weight if cut is None else cut
        return cut


class Branched:
    def over_a_list(x):
        best = None
        for value in [x[0], x[1], x[2], x[3]]:
            if value > 1 and (best is None or value > best):
                best = value
        return best

    def over_a_long_tuple(x):
        best = None
        for i in (0, 1, 2, 3):
            best = x[i] if x[i] > 1 else "low" if x[i] < -1 else best
            x[9] += best is None
        return best

    def over_a_generator(x):
        state = "a"
        for value in (x[i] * 2 for i in (0, 1, 2)):
            x[9] += len(state)
            if value > 0:
                state = "bb" if state == "a" else "ccc"
        return state

    def helper_sets_an_attribute(a):
        tracker = Tracker()
        tracker.see(a[0])
        tracker.see(a[1])
        return 0.0 if tracker.best is None else tracker.best[3]

    def is_a_dict_of_its_own(x):
        chosen, own = None, {"first": x[0]}
        for i in range(5):
            if x[i] > 1:
                chosen = own
        return chosen is own

    def many_ways(x):
        p = "a" if x[0] > 0 else "bb"
        q = None if x[1] > 0 else x[1]
        r = None if x[2] > 0 else x[:2]
        s = "a" if x[3] > 0 else None
        t = "a" if x[4] > 0 else 3
        return p * 2, q, r, s, t


class Refused:
    def ever_new_words(x):
        """`word` is 'a' or 'aa' or"""
        word = "a"
        for _ in range(x.argmax()):
            word += "a"
        return word

    def attribute_may_be_missing(x):
        """`box` is a dict of 0 or a dict of 1"""
        box = types.SimpleNamespace()
        for i in range(x.argmax()):
            if x[i] > 0:
                box.value = x[i]
        return box


@pytest.mark.parametrize("fn", functions_of(Rolled), ids=lambda fn: fn.__name__)
def test_a_loop_carries_one_of_several_things(fn):
    assert check(fn)[0] > 0


def test_an_array_that_is_not_there_yet_is_not_filled_at_each_trip():
    def fn(x):
        best = None
        for value in x:
            if value > 9 and (best is None or value > best[0]):
                best = x * value
        return best

    def execute(traced, inputs):
        sides = (t for t in traced.graph.tensors if isinstance(t.op, ir.Scope))
        results = (x for side in sides for x in side.args if x.shape == (20,))
        fills.extend(x for x in results if isinstance(x.op, ir.View))
        return interpret(traced, inputs)

    fills = []
    check(fn, [0], execute)
    assert len(fills) <= 1  # as the function returns


@pytest.mark.parametrize("fn", functions_of(Branched), ids=lambda fn: fn.__name__)
def test_ways_that_cannot_stay_apart_are_merged(fn):
    assert check(fn, range(2))[1] > 0


@pytest.mark.parametrize("fn", functions_of(Refused), ids=lambda fn: fn.__name__)
def test_a_refusal_names_the_cause(fn):
    with pytest.raises(Unsupported, match=r"^test_choices\.py:\d+: ") as raised:
        run(fn, arguments(fn))
    assert fn.__doc__ in str(raised.value)
