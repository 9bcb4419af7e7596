"""What a jitted function assigns, writes and reports outside itself."""

import pytest

from fuzz.state.twins import compare
from tests.frontends.numpy.state_cases import cases

CASES = """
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


@pytest.mark.parametrize(("source", "steps"), cases(CASES))
def test_effects_are_the_plain_functions(source, steps):
    assert compare(source, steps)["traces"] > 0
