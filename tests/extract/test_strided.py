"""Under `jit` an array with gaps is read and written where it lies."""

from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import eggtile as et
from eggtile.frontends.numpy.tracing.attempts import CallToTrace
from eggtile.frontends.numpy.tracing.calls import trace_call
from eggtile.options import Options
from eggtile.runtime import arguments
from fuzz.state.twins import counting
from tests.schedules import interpreted, plan_for

AT = np.array([3, -1, 0])


def whole():
    return np.random.default_rng(0).integers(-9, 9, (4096, 9), "int32")


@pytest.mark.parametrize(
    ("part", "text", "copies"),
    [
        ("[::2, 5:]", "x @ x[:4]", 0),
        ("[:, 3]", "x.sum(dtype='int32')", 0),
        ("[::-1, ::-2]", "x[at] + 1", 0),
        ("[:, 3]", "x * x[:9, None]", 1),
        ("[:, ::2]", "x @ x[:5]", 1),
        ("[:, 5:]", "x[at, at]", 1),
    ],
)
def test_a_copy_is_made_only_where_it_is_needed(part, text, copies):
    x, fn = eval(f"a{part}", {"a": whole()}), eval(f"lambda x, at: {text}")
    traced, options = trace_call(CallToTrace(fn, (x, AT), {}))[0].traced, Options("x86-64-v3")
    plan = plan_for(traced, options)
    assert traced.strides
    assert len({copy for k in plan.launches for copy in k.sources.values()}) == copies
    assert_array_equal(interpreted(plan, traced, options, [x, AT])[0], fn(x, AT))


def test_columns_are_written_where_they_lie_and_share_their_code():
    def step(x, y):
        x += y
        y[7] = 0

    ours, theirs, jitted = whole(), whole(), et.jit(step)
    with counting(native=True) as counts, patch.object(arguments, "as_input") as copy:
        for i, j in (3, 4), (8, 0):
            jitted(ours[:, i], ours[::-1, j]), step(theirs[:, i], theirs[::-1, j])
    assert not copy.called
    assert counts == {"traces": 1, "compiles": 1}
    assert_array_equal(ours, theirs)


def test_other_strides_select_another_trace():
    a, jitted = whole(), et.jit(lambda x: x + 1)
    for x in a[:, 3], a[:, 3].copy(), a[::-1, 3], a.byteswap().view(">i4")[:, 3], a[:, 3]:
        assert_array_equal(jitted(x), x + 1)
    assert_array_equal(jitted.program(a[:, 3])(x=a[:, 4].copy()), a[:, 4] + 1)
