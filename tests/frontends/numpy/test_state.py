"""Each call of a jitted function reads and changes what that call of the plain one would."""

import pytest

from fuzz.state.generator import random_case
from fuzz.state.twins import compare
from tests.frontends.numpy.state_cases import cases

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


@pytest.mark.parametrize(("source", "steps"), cases(ONE_TRACE))
def test_arrays_and_floats_are_inputs(source, steps):
    counts = compare(source, steps)
    assert counts["traces"] == 1 and not counts["refusals"]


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


@pytest.mark.sampled(15)
@pytest.mark.parametrize("seed", range(40))
def test_random_state(seed):
    compare(*random_case(seed), may_refuse=True)
