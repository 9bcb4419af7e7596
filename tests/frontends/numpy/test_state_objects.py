"""The user's objects keep their protocols and identities under `jit`."""

import pytest

from fuzz.state.twins import compare
from tests.frontends.numpy.state_cases import cases

CASES = """
    # slots, properties, cached properties and descriptors
    class Doubled:
        def __get__(self, owner, cls): return owner._t * 2
    class Clock:
        __slots__ = ("_t", "u", "__dict__")
        twice = Doubled()
        @property
        def t(self): return self._t
        @t.setter
        def t(self, t): self._t = t
        @functools.cached_property
        def table(self): return np.exp(self.u)
        def __getattr__(self, name):
            if name == "missing": return 3.0
            raise AttributeError(name)
    c = Clock()
    c._t, c.u = 0.0, X.copy()
    @jit
    def f(x):
        c.t += 0.5
        return x * c.twice * c.table + c.missing
    >>> f(X); c.u += 1; f(X); del c.table; f(X); c.missing = 1.0; f(X)

    # operators and protocols of one's own
    gain = 2.0
    class Vector:
        def __init__(self, v): self.v = v
        def __add__(self, other): return Vector(self.v + other.v * gain)
        def __iter__(self): return iter([self.v * gain])
        def __getitem__(self, i): return self.v[i] * gain
        def __enter__(self): self.v = self.v + gain
        def __exit__(self, *error): pass
    class Point(collections.namedtuple("Point", "v")):
        def __mul__(self, k): return Point(self.v * k * gain)
        @property
        def size(self): return self.v.sum() * gain
    kept, p = Vector(X * 2), Point(X + 1)
    @jit
    def f(x):
        with kept:
            return Vector(x) + kept, [*kept], kept[0], (p * x).size, sorted([1, -2], key=key)
    key = lambda k: k * gain
    >>> f(X); gain = -1.0; f(X)

    # objects that are made, kept and returned
    class Node:
        def __init__(self, value, parents=()):
            self.value, self.parents, self.me = value, parents, self
    @dataclasses.dataclass(frozen=True)
    class State:
        u: np.ndarray
        rate: float = 0.5
        def __post_init__(self):
            object.__setattr__(self, "rate", self.rate * decay)
    decay = 0.5
    last, state = Node(X), State(X)
    @jit
    def f(x):
        global last, state
        last = Node(last.value * x, (last,))
        state = dataclasses.replace(state, u=state.u + x)
        return last, copy.copy(last), collections.defaultdict(list, a=[x]), {1, 2}
    >>> f(X); decay = 2.0; f(X); f(X)

    # two paths lead to one object
    a, b = types.SimpleNamespace(v=1.0), types.SimpleNamespace(v=2.0)
    @jit
    def f(x):
        a.v += 1
        return x * b.v
    same = jit(lambda p, q: p + 1 if p is q else p - q)
    >>> f(X); b = a; f(X); b = copy.copy(a); f(X); same(X, X); same(X, X.copy()); same(X, X)

    # a partial method
    class Layer:
        def scaled(self, x, by): return x * by
        forward = functools.partialmethod(scaled, by=X)
    layer = Layer()
    f = jit(lambda x: layer.forward(x + 1))
    >>> f(X + 1); X[0] = 7; f(X + 1)

    # a library's object that cannot be asked
    import json, pandas as pd
    p, frame, k, settings = np.poly1d([1.0, 2]), pd.DataFrame({"a": X}), 2.0, {"a": [0.5]}
    @jit
    def f(x):
        more = frame.copy()
        more["b"] = frame.a.apply(lambda v: v * k)
        return p(x) * more.b.to_numpy() + sum(r.a for r in frame.itertuples()), json.dumps(settings)
    >>> f(X); p[0] = 5; f(X); frame.loc[0, "a"] = 7.0; f(X); k = 3.0; settings["b"] = 1; f(X)

    # an iterator written in Python
    class Ticks:
        n = 0
        def __next__(self):
            self.n += 1
            return self.n
    ticks = Ticks()
    f = jit(lambda x: x * next(ticks))
    >>> f(X); f(X); f(X); f(X)

    # decorators, enums, imports and match
    class Mode(enum.Enum):
        A = np.ones(3),
        def apply(self, x): return x * self.value[0] * gain
    @contextlib.contextmanager
    def doubled():
        global gain
        gain *= 2
        yield
    @np.errstate(all="ignore")
    def inner(x): return x * gain
    @functools.singledispatch
    def scaled(x): return x
    scaled.register(np.ndarray, lambda x: x * gain)
    gain, shapes = 1.0, [1.0, 2.0]
    @jit
    def f(x):
        from math import pi
        match shapes:
            case [a, b]:
                x = x * a + b
        with doubled():
            return inner(x) + Mode.A.apply(x) + pi + scaled(x), type(x) is np.ndarray
    >>> f(X); Mode.A.value[0][1] = 3; f(X); shapes.append(1.0); f(X)
"""


@pytest.mark.parametrize(("source", "steps"), cases(CASES))
def test_objects_behave_as_in_the_plain_function(source, steps):
    assert compare(source, steps)["traces"] > 0
