"""The code that is followed, to find the arrays that it makes."""

import dataclasses
import functools
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy
import numpy as np
import pytest
from numpy import arange, zeros

import eggtile as et
from fuzz.state.twins import counting
from tests.frontends.numpy.oracle import check, sample
from tests.programs import run

TABLE = np.arange(12.0).reshape(4, 3)


def filled(x, make=np.zeros):
    out = make(x.shape)
    out[1:] = x[1:]
    return out


class Grid:
    def __init__(self, x):
        self.u = numpy.zeros(x.shape)
        self.u += x

    @property
    def doubled(self):
        out = zeros(self.u.shape)
        out[:] = 2 * self.u
        return out

    def __call__(self, i):
        return TABLE[i]

    @staticmethod
    def ramp(x):
        return arange(3.0).__iadd__(x)


class Finer(Grid):
    def __init__(self, x):
        super().__init__(np.asarray(x) / 2)

    def rows(self):
        for i in range(2):
            yield filled(self.u + i)


@np.errstate(all="ignore")
def decorated(x):
    return filled(x)


def imports_inside(x):
    from numpy import ones as make

    return filled(x, make)


def with_other_syntax(x):
    @dataclasses.dataclass
    class Box:
        a: np.ndarray = dataclasses.field(default_factory=lambda: np.ones(3))

    box = Box()
    try:
        with np.errstate(all="raise"):
            np.zeros(1) / np.zeros(1)
    except FloatingPointError:
        box.a[:] += filled(*[x], **{"make": np.ones})
    match box:
        case Box(a=a):
            return dict.fromkeys(sorted(locals()), a)


OTHER = types.ModuleType("other")
exec("import numpy as xp\ndef pair(x): return xp.array([x[0], xp.float32(x[1])])", vars(OTHER))
jitted = et.jit(filled)


@pytest.mark.parametrize(
    "fn",
    [
        filled,
        decorated,
        imports_inside,
        with_other_syntax,
        functools.partial(filled, make=np.ones),
        lambda x: (Grid(x).doubled, Grid.ramp(x), Grid(x)(x.argmax()), *Finer(x).rows()),
        lambda x: (OTHER.pair(x), *map(filled, [x, x]), [filled(a) for a in (x, x)]),
        lambda x: (TABLE[1:][x.argmin()], (TABLE * 2).__iadd__(x), TABLE.copy().__isub__(x)),
        lambda x: np.apply_along_axis(filled, 0, x),
    ],
)
def test_code_is_followed(fn):
    check(fn, sample(3, float))


def test_a_jitted_function_is_followed_when_it_is_inlined():
    x = sample(3, float)
    np.testing.assert_array_equal(run(lambda x: jitted(x), [x]), filled(x))
    y = jitted(et.tensor("x", 3, float))
    y += 1
    np.testing.assert_array_equal(et.optimize(y)(x=x), filled(x) + 1)


def test_named_dimensions():
    @et.jit(dims={"x": ("n", None)})
    def fn(x):
        n = x.shape[0]
        out, table = np.zeros(x.shape), np.arange(40.0)
        out[1:] = x[1:] * np.arange(1, n)[:, None] + np.linspace(0, 1, n)[1:, None]
        table[:n] += np.eye(n) @ np.gradient(x[:, 0]) + np.mgrid[:n] + np.indices(x.shape)[0, :, 0]
        return out + TABLE[:n, :2], table

    with counting(native=True) as counts:
        for n in 3, 4:
            x = sample((n, 2), float)
            for got, want in zip(fn(x), fn.__wrapped__(x), strict=True):
                np.testing.assert_allclose(got, want)
    assert counts["traces"] == 1


def test_nothing_changes_for_other_threads_or_after_an_error():
    def looks():
        state = dict(vars(kept)), type(np.zeros(1))
        return dict(vars(np)), type(np), filled.__code__, zeros, sys.gettrace(), state

    @functools.cache  # so that it runs as it is, in the midst of the trace
    def meanwhile():
        with ThreadPoolExecutor(1) as pool:
            during.extend(
                pool.submit(lambda: [looks(), run(filled, [np.ones(2)]).tolist()]).result()
            )

    def fn(x):
        kept.last = x + 1
        meanwhile()
        raise KeyError

    kept = types.SimpleNamespace(last=None)
    before, during = looks(), []
    with pytest.raises(KeyError):
        run(fn, [sample(3)])
    assert during == [before, [0, 1]] and looks() == before


def test_long_lines_keep_their_numbers():
    lines = ["def fn(x, i):", *[f"    x = ({' ' * 210}x) + x"] * 3, "    return x[i]"]
    exec(compile("\n".join(lines), "user.py", "exec"), scope := {})
    with pytest.raises(IndexError, match=r"^user.py:5: "):
        run(scope["fn"], [sample(3), 7])
