"""Programs whose schedules the random ones, being small, seldom reach."""

import numpy as np
import pytest

import eggtile as et


def integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype("float32")


@pytest.mark.parametrize(("rows", "columns"), [(33, 3), (5, 7)])
def test_lanes_may_lie_along_a_stack_of_constant_factors(rows, columns):
    x, stack = integers(rows, 70), integers(64, 70, columns)
    np.testing.assert_array_equal(et.jit(lambda x: x @ stack)(x), x @ stack)


def test_a_pad_longer_than_32_bits_can_count():
    def total(x):
        return np.pad(x, (0, 2**32 + 100)).sum(dtype="int8")

    assert et.jit(total)(np.arange(1, 9, dtype="int8")) == 36


def test_merged_axes_longer_than_32_bits_can_count():
    def far(x):
        return np.broadcast_to(x, (2**31, 3)).reshape(-1)[2**32 - 9 : 2**32 + 20] + 1

    want = np.arange(2**32 - 9, 2**32 + 20) % 3 + 1
    np.testing.assert_array_equal(et.jit(far)(np.arange(3, dtype="int32")), want)


def test_a_stored_half_maximum_is_the_one_that_a_stream_subtracts():
    def parts(x):
        scores = x * np.float16(30.7)
        top = scores.max(1, keepdims=True)
        return top, np.exp(scores - top).sum(1, keepdims=True)

    x = (np.random.default_rng(0).standard_normal((8, 9000)) * 9).astype("float16")
    np.testing.assert_allclose(et.jit(parts)(x)[1], parts(x)[1], rtol=2e-3)


def test_a_chain_of_shuffles_compiles_in_linear_time():
    def shuffled(x):
        x = x.reshape(6, 10)
        for _ in range(24):
            x = x.T.reshape(6, 10)
        return x + 1

    x = integers(60)
    np.testing.assert_array_equal(et.jit(shuffled)(x), shuffled(x))


def test_a_factor_that_no_offer_suits_is_read_plainly():
    """A contracted axis with no bound cannot be packed."""
    a, b = et.tensor("a", ("m", "n")), et.tensor("b", ("n", "n"))
    program = et.optimize(a @ b, disable="read-in-place")
    x = np.arange(81, dtype="float32").reshape(9, 9)
    np.testing.assert_array_equal(program(a=x[:5], b=x), x[:5] @ x)


@pytest.mark.parametrize("narrow", ["int8", "int16"])
def test_a_few_narrowed_integers_are_widened_again(narrow):
    x = et.tensor("x", (3,), "int32")
    expression, data = x.astype(narrow).sum(), np.array([70_000, -200, 5], "int32")
    assert "vpmov" in et.optimize(expression, "x86-64-v4", force="vectorize-last").source("asm")
    assert et.optimize(expression, force="vectorize-last")(x=data) == data.astype(narrow).sum()
