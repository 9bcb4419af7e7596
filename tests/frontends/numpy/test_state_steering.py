"""A change to what steered a trace selects another."""

import pytest

from fuzz.state.twins import compare
from tests.frontends.numpy.state_cases import cases

CASES = """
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

    # constants
    w = constant(np.arange(6.0).reshape(3, 2))
    f = jit(lambda x: (x @ w, w, w.T @ x))
    >>> f(X); w = constant(w * 2); f(X); w = w.copy(); f(X); w += 1; f(X)
"""


@pytest.mark.parametrize(("source", "steps"), cases(CASES))
def test_what_steered_a_trace_selects_another(source, steps):
    assert compare(source, steps)["traces"] > 0
