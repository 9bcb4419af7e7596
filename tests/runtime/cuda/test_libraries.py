"""The real PyTorch and CuPy, which need a real GPU."""

import numpy as np
import pytest

import eggtile as et
from tests.runtime.cuda import mock_programs as programs
from tests.runtime.cuda.mock_programs import SHAPE, adder, chain, flip_add, three_steps

X, Y = np.random.default_rng(0).standard_normal((2, *SHAPE), "float32")
equal = np.testing.assert_array_equal


@pytest.fixture
def torch(gpu):
    if not gpu or not (torch := pytest.importorskip("torch")).cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    return torch


@pytest.fixture
def cupy(gpu):
    if not gpu:
        pytest.skip("CuPy has no GPU")
    return pytest.importorskip("cupy")


def test_tensors_on_a_busy_stream(torch):
    program, values = chain(), torch.tensor(X, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for n in range(8):
            torch.cuda._sleep(2_000_000)
            result = program(x=values + n)
            assert type(result) is torch.Tensor and result.device == values.device
            equal(result.cpu().numpy(), three_steps(X + n))


def test_tensors_of_any_layout(torch):
    program, y = adder(), torch.tensor(Y, device="cuda")
    shifted = torch.zeros(25, device="cuda")[1:].view(SHAPE)
    for x in (shifted, torch.zeros(SHAPE[::-1], device="cuda").T, torch.zeros_like(y)):
        x.copy_(torch.tensor(X))
        equal(program(x=x, y=y).cpu().numpy(), flip_add(X, Y))
        equal(program.into(x, x=x, y=y).cpu().numpy(), flip_add(X, Y))


def test_bfloat16_through_dlpack(torch):
    class Other:
        def __init__(self, x):
            self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__

    program, x = programs.flipper("bfloat16"), torch.tensor(X, device="cuda").bfloat16()
    assert torch.equal(program(x=x), x.flip(0, 1))
    assert torch.equal(torch.from_dlpack(program(x=Other(x))), x.flip(0, 1))


def test_jit_with_tensors(torch):
    @et.jit(target="cuda")
    def step(x, y, rate):
        x -= rate * y
        return x.max()

    x = torch.tensor(X, device="cuda")
    assert step(x, torch.tensor(Y, device="cuda"), 0.5).item() == (X - 0.5 * Y).max()
    equal(x.cpu().numpy(), X - 0.5 * Y)


def test_cupy_arrays(cupy):
    program = adder()
    with cupy.cuda.Stream(non_blocking=True):
        result = program(x=cupy.asarray(X[::-1].copy())[::-1], y=cupy.asarray(Y))
        assert type(result) is cupy.ndarray
        equal(result.get(), flip_add(X, Y))
