import pickle

import numpy as np
import pytest

from eggtile.frontends.checks import checked
from eggtile.frontends.control import branched, looped
from eggtile.frontends.statements import bound, closed
from eggtile.ir import build, dims, serialize
from eggtile.ir import tensor as ir
from eggtile.ir.dims import Local, named
from eggtile.ir.dtypes import FLOAT64, INT64
from eggtile.ir.indexmap import index_map, slice_map
from eggtile.ir.interpret import evaluate
from eggtile.ir.signature import PASSED
from eggtile.ir.sized import provably

X, AT = build.input_("x", (6,), FLOAT64), build.input_("at", (4,), INT64)
ZERO = build.scalar(0, FLOAT64)


def element(x, i):
    return build.view(x, index_map((), [i], [[]]))


def total(x):
    return build.reshape(build.reduce("add", x, [0]), ())


def run(results, x=range(6), at=(0, 1, 2, 3)):
    graph = closed(results).graph([X, AT])
    assert str(serialize.from_data(serialize.to_data(graph))) == str(graph)
    assert str(pickle.loads(pickle.dumps(graph))) == str(graph)
    found = evaluate(graph.outputs, {"x": np.array(x, float), "at": np.array(at)})
    return [value.tolist() for value in found]


def triangle():
    def row(i, outer):
        def column(j, inner):
            return None, [build.map_("add", inner[0], element(X, j))]

        return None, looped(i + 1, outer, column)

    return looped(6, [ZERO], row)


def prefixes():
    def body(i, values):
        stop = bound(checked(element(AT, i), 0, 6, "index", "", ""), 6)
        part = total(build.view(X, slice_map([stop], [0], [1])))
        return None, [build.update(values[0], build.reshape(part, (1,)), [i])]

    return looped(4, [build.blank((4,), FLOAT64)], body)


def test_an_inner_loop_runs_to_an_outer_counter():
    assert run(triangle()) == [np.arange(6).cumsum().sum()]


def test_a_loop_runs_until_it_says_otherwise():
    def halve(_, values):
        half = build.map_("multiply", values[0], build.scalar(0.5, FLOAT64))
        return build.map_("greater", half, build.scalar(1, FLOAT64)), [half]

    assert run(looped(None, [total(X)], halve)) == [15 / 16]


def test_data_binds_a_size():
    assert run(prefixes(), at=(0, 6, 3, 2)) == [[0, 15, 3, 1], PASSED]


def test_the_first_failure_ends_the_program():
    assert run(prefixes(), at=(0, 7, 9, 2))[1] == 7


@pytest.mark.parametrize(("first", "expected"), [(1, 8), (0, PASSED)])
def test_a_side_that_is_not_taken_checks_nothing(first, expected):
    def then():
        return [build.cast(checked(element(AT, 0), 0, 5, "index", "", ""), FLOAT64)]

    condition = build.map_("greater", element(X, 0), ZERO)
    found = run(branched(condition, then, lambda: [ZERO]), [first] * 6, [8] * 4)
    assert found == [0, expected]


def test_equal_programs_have_equal_texts():
    assert len({str(closed(prefixes()).graph([X, AT])) for _ in range(2)}) == 1


def test_what_is_carried_for_nothing_is_dropped():
    def body(i, values):
        return None, [build.map_("add", value, element(X, i)) for value in values]

    graph = closed(looped(6, [ZERO, total(X)], body)[1:]).graph([X])
    assert sum(isinstance(t.op, ir.Carried) for t in graph.tensors) == 1
    assert evaluate(graph.outputs, {"x": np.arange(6.0)}) == [30]


def test_a_counter_is_known_to_lie_in_its_range():
    n = named("n")
    i = named(Local("i", n - 1))
    j = named(Local("j", i))
    half = named(Local("k", (n + 1) // 2 - 1))
    assert provably(j, i) and provably(j + 1, n) and provably(2 * half + 1, n)
    assert not provably(i, j) and not provably(j + 2, n) and not provably(2 * half + 2, n)
    assert [dims.greatest(x) for x in (j + 1, n - i, i * j)] == [n, n, (n - 1) * (n - 1)]
    assert dims.greatest(named(Local("endless"))) is None


def test_a_ceiling_of_what_a_counter_leaves_is_not_taken_for_negative():
    n, step = named("n"), named("step")
    left = n - named(Local("i", n - 1))
    tiles = -(-left // step)
    assert provably(0, tiles) and not provably(tiles, 0)
    assert dims.evaluate(tiles, {"n": 9, "i": 2, "step": 3}) == 3
