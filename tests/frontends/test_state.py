"""State that outlives a call is refused, since only the first call would update it."""

import pytest

from eggtile.errors import Unsupported
from tests.frontends.oracle import sample
from tests.programs import run

MODULE = """
import collections, types
import numpy as np

class Solver:
    steps = 0
    def __init__(self):
        self.t, self.u, self.m, self.me = 0.0, np.zeros(3), None, self

class Slotted:
    __slots__ = ("t",)
    def __init__(self):
        self.t = 0.0

self, slotted, space = Solver(), Slotted(), types.SimpleNamespace(t=0.0)
state, items, table, total, count = {"t": 0, "u": np.ones(3)}, [0], np.zeros(3), 0.0, 0

def outer():
    seen = 0
    def fn(x):
        global total, count
        nonlocal seen
        BODY
    return fn
"""
LINE = MODULE.splitlines().index("        BODY") + 1


def module(body):
    scope = {}
    exec(compile(MODULE.replace("BODY", body), "user.py", "exec"), scope)
    return scope


@pytest.mark.parametrize(
    "body",
    [
        "self.u = self.u + x",
        "self.m = np.zeros_like(x)",
        "self.m = np.zeros(3); self.m += x",
        "self.m = {'last': (x[x > 0],)}",
        "setattr(self, 'm', x * 2)",
        "total = total + x.sum()",
        "seen = x",
        "state['u'] = state['u'] * x",
        "items.append(x + 1)",
        "self.t += 0.1",
        "self.steps += 1",
        "self.m = self.m or 0.0; self.m += 1",
        "setattr(self, 't', self.t + 1)",
        "state[1, 2] = 0.0; state[1, 2] += 1",
        "Solver.steps += 1",
        "slotted.t += 0.1",
        "space.t += 0.1",
        "self.u = self.u + 1",
        "total += 0.1",
        "count += 1; return x / count",
        "seen += 1; return x / seen",
        "state['t'] += 1; return x / state['t']",
        "items[0] += 0.5",
        "table[0] += 1",
        "table[:] = 0",
        "self.u *= 2",
        "a = table[1:]; a += 1",
        "table.fill(1)",
        "np.add(table, 1, table)",
        "np.exp(table, out=table)",
        "np.add.at(table, [0], 1)",
        "table.flat[0] = 1",
    ],
)
def test_an_update_is_refused_at_its_line(body):
    with pytest.raises(Unsupported, match=rf"^user.py:{LINE}: .*Pass state as an argument"):
        run(module(body)["outer"](), [sample(3)])


@pytest.mark.parametrize(
    "body",
    [
        "own = Solver(); own.t += 0.5; own.steps += 1; own.u = own.u + x; return own.u * own.t",
        "own = types.SimpleNamespace(t=1.0); own.t += 1; own.u = x; return own.u * own.t",
        "own = {'a': [1.0]}; own['b'] = 1.0; own['a'][0] += 1; own['b'] = x; return own",
        "own = collections.defaultdict(float); own['a'] += x; own[1, 2] = 3; return own['a']",
        "own = table == 0; own[0] = False; own &= table < 1; return x * own",
        "self.m = np.arange(3.0); self.t = 0.0; return x * self.m",
        "self.m = x; y = self.m * 2; del self.m; return y",
    ],
)
def test_state_of_its_own_and_constants_that_it_keeps_are_not(body):
    x = sample(3)
    assert repr(run(module(body)["outer"](), [x])) == repr(module(body)["outer"]()(x))


def test_a_setter_is_followed():
    class Clock:
        _t = 0.0

        @property
        def t(self):
            return self._t

        @t.setter
        def t(self, t):
            self._t = t

    def tick(x, clock=Clock()):  # noqa: B008
        clock.t += 0.5

    with pytest.raises(Unsupported, match="the attribute `_t`"):
        run(tick, [sample(3)])


def test_traces_can_be_counted():
    scope = module("count += 1; seen += 1; items[0] += 1; state['t'] += 1; items.append(1)")
    fn = scope["outer"]()
    run(fn, [sample(3)])
    counts = scope["count"], fn.__closure__[0].cell_contents, scope["items"], scope["state"]["t"]
    assert counts == (1, 1, [1, 1], 1)
