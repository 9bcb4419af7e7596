"""Each call of a jitted function reads and changes what that call of the plain one would."""

import textwrap

import pytest

from fuzz.state.generator import random_case
from fuzz.state.twins import compare


def cases(text):
    """Blocks of a module, then `>>> ` steps. The first line is a comment that names the case."""
    found = []
    for block in textwrap.dedent(text).strip().split("\n\n"):
        name, *lines = block.splitlines()
        steps = [s for line in lines if line.startswith(">>> ") for s in line[4:].split("; ")]
        source = "\n".join(line for line in lines if not line.startswith(">>> "))
        found.append(pytest.param(source, steps, id=name.strip("# ")))
    return found


# Arrays and floats change in these, and nothing else.
ONE_TRACE = """
    # globals
    w, gain, s = np.ones(3), 1.0, np.float32(2)
    f = jit(lambda x: x * w * gain + s)
    >>> f(X); w[1] = 5; f(X); gain = -0.0; f(X); w = X * 2; s = np.float32(7); f(X)

    # values derived from them
    w, rate = np.ones((3, 3)), 0.5
    f = jit(lambda x: x @ (w.T / w.sum()) * math.exp(-rate) + np.sqrt(rate) + w[0, 1] * 2**rate)
    >>> f(X); w[0, 1] = 5; rate = 2.0; f(X)

    # a closure, a default and a partial
    def make(gain, w):
        def g(x, scale, offset=np.zeros(3), *, bias=[0.5]):
            return x * gain * w * scale + offset + bias[0]
        def change(new):
            nonlocal gain
            gain = new
        return g, change
    g, change = make(1.0, np.ones(3))
    p = functools.partial(g, scale=np.ones(3))
    f = jit(p)
    >>> f(X); change(3.0); f(X); g.__defaults__[0][1] = 4; g.__kwdefaults__["bias"][0] = 2.0; f(X)
    >>> p.keywords["scale"] = X; f(X)

    # class and module attributes
    config = types.ModuleType("config")
    config.rate = 0.5
    class A:
        scale = np.ones(3)
    class B(A):
        @classmethod
        def scaled(cls, x):
            return x * cls.scale
    f = jit(lambda x: B.scaled(x) * config.rate + getattr(config, "rate") + A.scale)
    >>> f(X); config.rate = 2.0; A.scale = X + 1; f(X)

    # nested containers
    tree = {"layers": [(np.ones(3), 0.5), (X * 2, 1.5)], "d": collections.OrderedDict(a=1.0)}
    @jit
    def f(x):
        for w, b in tree["layers"]:
            x = x * w + b
        return x * sum(tree["d"].values())
    >>> f(X); tree["layers"][0] = (X, 2.0); tree["d"]["a"] = 3.0; tree["step"] = 1; f(X)

    # a long list of floats
    table = [float(i) for i in range(100)]
    f = jit(lambda x: x + np.array(table)[:3] + np.interp(x, np.arange(100.0), table))
    >>> f(X); table[1] = 7.5; f(X)

    # a condition that keeps its answer
    t = 0.0
    @jit
    def f(x, dt):
        global t
        assert dt > 0
        t += dt
        return x * t if t < 10 else x
    >>> f(X, 0.5); f(X, 0.25); f(X, 1.0)

    # objects share a method's trace
    class Layer:
        def __init__(self, w):
            self.w = w
        @jit
        def __call__(self, x):
            self.x = x
            return x * self.w
    a, b = Layer(X + 1), Layer(X * 2)
    >>> a(X); b(X); Layer.__call__(a, X)

    # a history grows
    class Model:
        def __init__(self):
            self.losses, self.log = [], {"norm": collections.deque(maxlen=2)}
        @jit
        def step(self, x):
            self.losses.append(float((x * x).sum()))
            self.log["norm"].append(x.max())
            return self.losses[-1]
    m = Model()
    >>> m.step(X); m.step(X * 2); m.step(X * 3); m.step(X)

    # a new function with the same code
    f = jit(lambda g, x: g(x))
    scaler = lambda k: lambda v: v * k
    >>> f(scaler(1.0), X); f(scaler(2.0), X)

    # a library's objects are asked at each call
    import pandas as pd, scipy.interpolate, scipy.sparse
    frame, t = pd.DataFrame({"a": X}), 0.5
    spline, m = scipy.interpolate.CubicSpline([0, 1, 2], X), scipy.sparse.csr_array(np.eye(3))
    f = jit(lambda x: x * frame["a"].to_numpy() + frame.a.mean() + spline(t) + m.toarray() @ x)
    >>> f(X); frame.loc[1, "a"] = 9.0; t = 1.5; m.data[0] = 4; f(X)

    # a cached function
    @functools.cache
    def workspace(n):
        return np.zeros(n)
    @jit
    def f(x):
        workspace(3)[:] += x
        return workspace(3)
    >>> f(X); f(X); workspace.cache_clear(); f(X)

    # printing
    rate = 0.5
    @jit
    def f(x):
        y = x * 2
        print("y", y, [rate, y[0]], sep="|")
        y += 1
        return y
    >>> f(X); rate = 2.0; f(X + 1)

    # a written argument is returned
    @jit
    def step(u):
        u += 1
        return u
    >>> step(step(X)); step(X)

    # names are listed
    import inspect, operator
    class Model:
        rate = 0.5
        def __init__(self): self.w, self.b = X * 2, X * 3
    m = Model()
    @jit
    def f(x):
        for _, p in inspect.getmembers(m, lambda v: isinstance(v, np.ndarray)):
            p -= x * operator.attrgetter("rate")(Model)
        return sum(getattr(m, name) for name in dir(m) if name[0] != "_")
    >>> f(X); Model.rate = 2.0; f(X)

    # a traced array passes for a plain one
    @jit
    def f(x, s):
        match x, float(x.sum()):
            case np.ndarray(ndim=1), float(total):
                return total, hasattr(s, "__len__"), x.__class__.__name__
    >>> f(X, np.float64(1)); f(X * 2, np.float64(2))

    # objects that are dicts, arrays or records
    class Config(dict):
        def __init__(self, **items):
            super().__init__(**items)
            self.__dict__ = self
    class Field:
        def __array__(self, dtype=None, copy=None): return self.values
    @dataclasses.dataclass
    class Record:
        sizes: list
    c, field, record = Config(rate=0.5), Field(), Record([1.0])
    field.values = X * 2
    @jit
    def f(x):
        c.rate *= 2
        return x * c["rate"] + np.asarray(field), dataclasses.asdict(record)
    >>> f(X); field.values[0] = 9; record.sizes[0] = 3.0; f(X)

    # a seed inside
    state, plain = np.random.random.__self__, random.random.__self__
    @jit
    def f(x):
        np.random.seed(3)
        random.seed(4)
        return x + np.random.rand(3) + random.random() + np.random.sample()
    >>> a = f(X), np.random.rand(), random.random(); b = f(X), np.random.rand(), random.random()
"""

STEERED = """
    # helpers, methods and classes are redefined
    def helper(v): return v + 1
    class A:
        def m(self, v): return helper(v)
    class B(A):
        def m(self, v): return super().m(v) * 2
    b = B()
    f = jit(lambda x: b.m(x))
    >>> f(X); helper = lambda v: v * 10; f(X); A.m = lambda self, v: -v; f(X); b.m = np.exp; f(X)
    >>> del b.m; f(X); del B.m; f(X); A.m.__code__ = (lambda self, v: v).__code__; f(X)

    # a built-in is shadowed
    f = jit(lambda x: abs(x))
    >>> f(X); abs = lambda v: v - 1; f(X); del abs; f(X)

    # ints, flags, strings, shapes and dtypes
    n, on, how, w = 1, True, "sum", np.ones(3)
    f = jit(lambda x: getattr(x[:n] * w[:n], how)() if on else x)
    >>> f(X); n = 2; f(X); how = "max"; f(X); w = np.ones(5, "f4")[::2]; f(X); on = None; f(X)
    >>> on = 1; n = 3; f(X); n = 1; f(X); w = [1, 2]; f(X)

    # arrays whose values are needed
    a, keep, sizes = np.eye(3) * 2, np.array([True, False, True]), np.array([1, 2])
    f = jit(lambda x: (np.linalg.pinv(a) @ x, x[keep], np.repeat(x, sizes[1]), a, a[0]))
    g = jit(lambda x: x if a.sum() > 6 else x[: int(sizes[0])])
    >>> f(X); g(X); a[0, 0] = 5; f(X); g(X); keep[1] = True; f(X); sizes += 1; f(X); g(X)

    # floats whose values are needed
    dt, names = 0.5, np.array(["a", "b"])
    f = jit(lambda x, end: (x[0] * np.arange(0, end, dt), f"{dt:.2f}", int(end / dt), names[0]))
    >>> f(X, 2.0); dt = 0.25; f(X, 2.0); f(X, 1.0); names[0] = "c"; f(X, 1.0)

    # arithmetic on floats is Python's
    @jit
    def f(x, a):
        try:
            return x * (1 / a), a**0.5
        except ZeroDivisionError:
            return x * 0
    g = jit(lambda x, a: x * math.log(a))
    >>> f(X, 2.0); f(X, 0.0); f(X, -4.0); f(X, 4.0); g(X, 1.0); g(X, -1.0)

    # state that the first call makes
    class Average:
        @jit
        def __call__(self, x):
            if not hasattr(self, "mean"):
                self.mean, self.seen = np.zeros_like(x), {}
            self.mean += 0.1 * (x - self.mean)
            self.seen.setdefault("all", []).append(x)
            return self.mean
    a = Average()
    >>> a(X); a(X * 2); a(X * 3); del a.mean; a(X)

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

    # lists, dicts and sets are changed
    stack, seen, counts = [X, X * 2, X * 3, X * 4], {1}, collections.defaultdict(int)
    class Config(dict):
        __getattr__ = dict.__getitem__
    config = Config(rate=0.5)
    @jit
    def f(x, params):
        top = stack.pop()
        stack.insert(0, top + x)
        seen.add(len(seen) + 1)
        counts[len(seen) % 2] += 1
        for name in params:
            params[name] = params[name] - config.rate * x
        return [0] + stack, {**params}, 3 in seen
    params = {"w": X.copy()}
    >>> f(X, params); config["rate"] = 2.0; f(X, params); params["b"] = X; f(X, params)

    # variables are assigned and deleted
    class Counter:
        made = 0
    def tick():
        tick.calls += 1
    tick.calls, c, total = 0, Counter(), 0.0
    @jit
    def f(x):
        global total, fresh
        total = total + x.sum()
        fresh = x
        Counter.made += 1
        tick()
        if c.made == 2:
            del fresh
        return c.made
    >>> f(X); f(X); f(X); c.made = 2; f(X)

    # two paths lead to one object
    a, b = types.SimpleNamespace(v=1.0), types.SimpleNamespace(v=2.0)
    @jit
    def f(x):
        a.v += 1
        return x * b.v
    same = jit(lambda p, q: p + 1 if p is q else p - q)
    >>> f(X); b = a; f(X); b = copy.copy(a); f(X); same(X, X); same(X, X.copy()); same(X, X)

    # an argument is also captured
    w = np.ones(3)
    @jit
    def f(a):
        a += 1
        return a * w
    >>> f(X); f(w); f(X); f(w[:]); f(w)

    # arguments and their views are returned
    m, k = np.arange(12.0).reshape(3, 4), np.int64(1)
    @jit
    def f(a, k):
        y, z = a * 2, np.zeros(4)
        return a, a.T[1:], a.reshape(-1), a[k], np.split(a, 2, 1), y, y, y[0], z, z[1:], m[::2]
    g = jit(lambda a: (a.reshape(-1), a.ravel(), np.broadcast_to(a, (2, *a.shape)), np.asarray(a)))
    >>> f(m, k); f(m.copy("F"), k + 1); g(m); g(m.T); g(m[:, ::2]); g(m[::2])

    # an optimiser keyed by identity
    class Momentum:
        def __init__(self, params):
            self.params, self.v = params, {}
        @jit
        def step(self, g):
            for p in self.params:
                v = self.v[id(p)] = self.v.get(id(p), 0) * 0.9 + g
                p -= v
    params = [X.copy(), X * 2]
    m = Momentum(params)
    >>> m.step(X); m.step(X); m.step(X)

    # a count among the arguments
    @jit
    def f(state):
        state["t"] += 1
        return X / state["t"]
    state = {"t": 0}
    >>> f(state); f(state); f(state); state["t"] = -1; f(state)

    # a partial method
    class Layer:
        def scaled(self, x, by): return x * by
        forward = functools.partialmethod(scaled, by=X)
    layer = Layer()
    f = jit(lambda x: layer.forward(x + 1))
    >>> f(X + 1); X[0] = 7; f(X + 1)

    # a first call is special
    class Filter:
        started = None
        @jit
        def __call__(self, x):
            if self.started is None:
                self.started = True
                return x * 0
            return x
    f = Filter()
    >>> f(X); f(X); f(X)

    # a library's object that cannot be asked
    import json, pandas as pd
    p, frame, k, settings = np.poly1d([1.0, 2]), pd.DataFrame({"a": X}), 2.0, {"a": [0.5]}
    @jit
    def f(x):
        more = frame.copy()
        more["b"] = frame.a.apply(lambda v: v * k)
        return p(x) * more.b.to_numpy() + sum(r.a for r in frame.itertuples()), json.dumps(settings)
    >>> f(X); p[0] = 5; f(X); frame.loc[0, "a"] = 7.0; f(X); k = 3.0; settings["b"] = 1; f(X)

    # a moving average, and a shuffle
    recent, order = collections.deque(maxlen=2), [X, X * 2, X * 3]
    @jit
    def f(x):
        recent.append(x.sum())
        np.random.default_rng(1).shuffle(order)
        return np.mean(recent)
    >>> f(X); f(X * 2); f(X * 3); f(X)

    # reports have their context
    import io, warnings
    w = np.zeros(3)
    @jit
    def f(x):
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            warnings.warn("unheard")
            print("unseen")
        with np.printoptions(precision=2):
            print(x / 3)
        warnings.warn("heard")
        w[:] += x
    def heard(action):
        with warnings.catch_warnings(record=True, action=action) as seen:
            with contextlib.suppress(UserWarning):
                f(X)
        return [(str(one.message), one.filename, one.lineno) for one in seen]
    >>> heard("always"); heard("error"); heard("always")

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

    # constants
    w = constant(np.arange(6.0).reshape(3, 2))
    f = jit(lambda x: (x @ w, w, w.T @ x))
    >>> f(X); w = constant(w * 2); f(X); w = w.copy(); f(X); w += 1; f(X)

    # a failure leaves all as it was
    class Body:
        u, log = np.zeros(3), []
        @jit
        def step(self, x, i):
            self.last = x * 2
            self.u += x
            self.log.append(x)
            return x[i]
    b = Body()
    >>> b.step(X, np.array([1])); b.step(X, np.array([3]))
"""


@pytest.mark.parametrize(("source", "steps"), cases(ONE_TRACE))
def test_arrays_and_floats_are_inputs(source, steps):
    counts = compare(source, steps)
    assert counts["traces"] == 1 and not counts["refusals"]


@pytest.mark.parametrize(("source", "steps"), cases(STEERED))
def test_what_steered_a_trace_selects_another(source, steps):
    assert compare(source, steps)["traces"] > 0


NETWORK = """
class Linear:
    def __init__(self, rng, n, m):
        self.w, self.b = rng.standard_normal((n, m)) / n**0.5, np.zeros(m)
    def forward(self, x):
        self.x = x
        return x @ self.w + self.b
    def backward(self, g):
        self.grads = {"w": self.x.T @ g, "b": g.sum(0)}
        return g @ self.w.T
class Relu:
    grads = {}
    def forward(self, x):
        self.mask = x > 0
        return x * self.mask
    def backward(self, g):
        return g * self.mask
class Adam:
    def __init__(self):
        self.rate, self.t, self.moments = 0.05, 0, {}
    def step(self, layers):
        self.t += 1
        for layer in layers:
            for name, g in layer.grads.items():
                m, v = self.moments.get((layer, name), (0, 0))
                m, v = self.moments[layer, name] = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
                getattr(layer, name)[...] -= (
                    self.rate * m / (1 - 0.9**self.t) / (np.sqrt(v / (1 - 0.99**self.t)) + 1e-8)
                )
class Network:
    def __init__(self, rng):
        self.layers = [Linear(rng, 4, 8), Relu(), Linear(rng, 8, 1)]
        self.optimiser, self.losses = Adam(), []
    @jit
    def train(self, x, y):
        for layer in self.layers:
            x = layer.forward(x)
        self.losses.append(float(np.mean((x - y) ** 2)))
        g = 2 * (x - y) / len(y)
        for layer in reversed(self.layers):
            g = layer.backward(g)
        self.optimiser.step(self.layers)
        self.optimiser.rate *= 0.99
net = Network(np.random.default_rng(0))
x = np.random.default_rng(1).standard_normal((16, 4))
"""


def test_a_network_trains():
    steps = ["net.train(x, x[:, :1] * x[:, 1:2])"] * 30 + [
        "assert net.losses[-1] < net.losses[0] / 4"
    ]
    counts = compare(NETWORK, steps, native=True)
    assert counts["traces"] == counts["compiles"] == 2 and not counts["refusals"]


def test_a_count_that_indexes_or_divides_is_an_input():
    source = """if True:
        ring = types.SimpleNamespace(rows=np.zeros((5, 3)), at=0, seen=0)
        @jit
        def push(x):
            ring.rows[ring.at] = x
            ring.at, ring.seen = (ring.at + 1) % 5, ring.seen + 3
            return (ring.rows > 0).sum() / ring.seen
    """
    assert compare(source, [f"push(X * {k})" for k in range(8)]) == {"traces": 2, "compiles": 2}


@pytest.mark.parametrize("seed", range(40))
def test_random_state(seed):
    compare(*random_case(seed), may_refuse=True)
