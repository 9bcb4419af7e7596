"""Equal layers share their code, and slices of a weight share its panels."""

import numpy as np
import pytest

import eggtile as et

rng = np.random.default_rng(0)


def tasks(program):
    return program.source().count("define internal")


@pytest.mark.parametrize(("second", "count"), [(0.0, 1), (-0.0, 2)])
def test_only_equal_kernels_share_code(second, count):
    a, b = et.tensor("a", 100), et.tensor("b", 100)
    program = et.optimize((np.copysign(a, 0.0), np.copysign(b, second)))
    assert tasks(program) == count
    ones = np.ones(100, "float32")
    assert [y[0] for y in program(a=ones, b=ones)] == [1, np.copysign(1, second)]


def test_heads_of_a_joint_projection_read_its_panels():
    w = rng.standard_normal((96, 3 * 4 * 32)).astype("float32") / 10

    def heads(x):
        v = np.split(x @ w, 3, -1)[2].reshape(-1, 4, 32).swapaxes(0, 1)
        return v / (v * v).sum(-1, keepdims=True)

    x = rng.standard_normal((50, 96)).astype("float32")
    compiled = et.jit(heads)
    (kernel,) = compiled.program(x).kernels
    assert "prepack" in kernel.rules
    np.testing.assert_allclose(compiled(x), heads(x), atol=1e-5)
