import copy
import inspect
import pickle
import subprocess
import sys
from functools import partial

import cloudpickle
import numpy as np
import pytest

import eggtile as et

X = np.arange(4, dtype="float32")


def scaled(x, by=2):
    return x * by


@et.jit
def decorated(x):
    return x * 2


class Model:
    def __init__(self, weights):
        self.weights, self.bound = weights, et.jit(self.plain)

    def plain(self, x):
        return x * self.weights

    @et.jit
    def method(self, x):
        return x * self.weights

    alias = et.jit(lambda self, x: x * self.weights)


def sent(value, by=pickle):
    return pickle.loads(by.dumps(value))


@pytest.mark.parametrize("clone", [sent, partial(sent, by=cloudpickle), copy.deepcopy])
def test_each_kind_of_function(clone):
    model = Model(np.float32(2))
    assert clone(decorated) is decorated is copy.copy(decorated)
    for f in (et.jit(scaled), et.jit(partial(scaled)), model.bound, model.method, model.alias):
        np.testing.assert_array_equal(clone(f)(X), X * 2)
    other = clone(model)
    other.weights = np.float32(3)
    for name in ("method", "bound"):
        np.testing.assert_array_equal(getattr(other, name)(X), X * 3)
        np.testing.assert_array_equal(getattr(model, name)(X), X * 2)


def test_a_function_is_compiled_once_for_the_values_that_it_captured():
    weights = np.ones(4, "float32")
    f = et.jit(lambda x: x * weights, math="exact", disable="tiling")
    first = sent(f, cloudpickle).program(X)
    assert sent(f, cloudpickle).program(X) is first
    assert "plain loops" in first.explain()
    weights += 1
    np.testing.assert_array_equal(sent(f, cloudpickle)(X), X * 2)


def test_the_host_and_its_threads_are_the_receivers(monkeypatch):
    data = pickle.dumps(et.jit(scaled, math="fast"))
    other = et.Target("host").replace(cores=37)
    monkeypatch.setattr("eggtile.targets.target._host", lambda: other)
    options = pickle.loads(data)._traces.options
    assert (options.target, options.threads, options.math) == (other, 37, "fast")


def test_axes_that_vary_still_do():
    f = sent(et.jit(scaled, dims={"x": ("n",)}))
    assert f.program(X) is f.program(X[:3])


def test_functions_of_a_script():
    script = """if True:
        import pickle, sys, cloudpickle, numpy as np, eggtile as et

        @et.jit
        def power(x, n=2):
            return x if n == 1 else x * power(x, n - 1)

        class Model:
            @et.jit
            def forward(self, x):
                return power(x) * Model.one

            one = 1

        assert pickle.loads(pickle.dumps(power))._traces is power._traces
        functions = [power, Model().forward, et.jit(lambda x: x * x)]
        sys.stdout.buffer.write(cloudpickle.dumps(functions))
    """
    for f in pickle.loads(subprocess.check_output([sys.executable, "-c", script])):
        np.testing.assert_array_equal(f(X), X * X)


class Net:
    scale = 2.0

    @et.jit
    def forward(self, x):
        """Scales."""
        return x * self.scale

    @classmethod
    @et.jit
    def of_class(cls, x):
        return x * cls.scale


class Deeper(Net):
    inherited = Net.forward

    @et.jit
    def forward(self, x):
        return Net.forward(self, x) + 1


COPIES = [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]


@pytest.mark.parametrize("copied", COPIES)
def test_methods_are_copied_however_they_are_reached(copied):
    x = np.arange(3.0)
    assert (copied(Net.of_class)(x) == 2 * x).all()
    assert (copied(Deeper().of_class)(x) == 2 * x).all()
    assert (copied(Net.forward)(Deeper(), x) == 2 * x).all()
    assert (copied(Deeper().forward)(x) == 2 * x + 1).all()


def test_a_method_passes_for_the_plain_one():
    net, x = Deeper(), np.arange(3.0)
    above = super(Deeper, net).forward
    assert (above.__name__, above.__doc__, above.__self__) == ("forward", "Scales.", net)
    assert (Net.forward.__name__, Net.forward.__doc__) == ("forward", "Scales.")
    assert str(inspect.signature(above)) == "(x)"
    assert len({net.forward, net.forward, above, Deeper().forward}) == 3
    for method in above, copy.deepcopy(above), net.inherited:
        assert (method(x) == 2 * x).all()
    assert (Net.forward.program(net, x)(x=x) == 2 * x).all()
