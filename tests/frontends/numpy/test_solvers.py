import numpy as np
import pytest

import eggtile as et
from tests.frontends.numpy.oracle import check, check_refusal, sample
from tests.programs import run


def everything(a, b):
    la, positive = np.linalg, a @ a.mT + np.eye(a.shape[-1], dtype=a.dtype)
    solved = la.inv(a), la.solve(a, b), la.solve(a, b[:, 0]), la.matrix_power(a, -2)
    return (
        solved,
        la.det(a),
        la.slogdet(a),
        la.cholesky(positive),
        la.cholesky(positive, upper=True),
    )


@pytest.mark.parametrize("n", range(5))
@pytest.mark.parametrize(("stack", "dtype"), [((), "float32"), ((2, 3), "float64"), ((0,), "int8")])
def test_results_and_dtypes_are_numpys(n, stack, dtype):
    a = sample((*stack, n, n), dtype) + 4 * np.eye(n, dtype=dtype)[::-1]  # it needs pivoting
    check(everything, a, sample((n, 2), "float32", 1), ulps=64)


def test_pivoting_keeps_the_residual_small():
    a = sample((500, 4, 4), "float64") * 10.0 ** sample((500, 4, 4), "int8", 1)
    a[:, 0, 0], b = 1e-30, sample(4, "float64", 2)
    x = run(np.linalg.solve, (a, b))
    residual = abs((a @ x[..., None])[..., 0] - b).max(1)
    assert (residual <= 1e-15 * abs(a).sum(2).max(1) * abs(x).max(1)).all()


def test_determinants_of_singular_and_badly_scaled_matrices():
    a = np.stack([np.zeros((4, 4)), np.ones((4, 4)), np.diag([1e200, -1e200, 1e-200, 1e-200])])
    check(lambda a: (np.linalg.det(a), np.linalg.slogdet(a)), a)


@pytest.mark.parametrize("function", [np.linalg.inv, np.linalg.cholesky])
def test_a_singular_matrix_raises_numpys_error_and_changes_nothing(function):
    def fn(a):
        a[...] = function(a)

    a = np.array([np.eye(2), [[1, 2], [2, 4]]])
    with pytest.raises(np.linalg.LinAlgError, match=r"test_solvers.py:\d+: ") as raised:
        et.jit(fn)(a)
    assert isinstance(raised.value, et.Error)
    np.testing.assert_array_equal(a[1], [[1, 2], [2, 4]])


@pytest.mark.parametrize(
    "text", ["np.linalg.inv(x)", "np.linalg.det(h[:, :4])", "np.linalg.solve(x[:, :4], v)"]
)
def test_numpys_refusals(text):
    check_refusal(text)


@pytest.mark.parametrize("n", [2, 6])
def test_the_inverse_of_a_captured_matrix_is_never_stale(n):
    a = np.eye(n)
    fn = et.jit(lambda x: np.linalg.inv(a) @ x)
    for a[0, 1] in (0, 3):
        np.testing.assert_allclose(fn(np.ones(n)), np.linalg.inv(a).sum(1))


def test_an_expression_keeps_its_check():
    program = et.optimize(np.linalg.inv(et.tensor("a", (2, 2), "float64")))
    np.testing.assert_array_equal(program(a=np.eye(2) * 2), np.eye(2) / 2)
    with pytest.raises(np.linalg.LinAlgError):
        program(a=np.ones((2, 2)))
