"""Which way a library's test of traced values usually goes.

Most such tests are for data that is out of the ordinary: a NaN, a constant column, a loss of
precision. A guess costs only time if it is wrong, since the program tests it: see `scipy.py`.
"""

from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.control import results_like
from eggtile.ir.interpret import evaluate
from eggtile.ir.tensor import Tensor

_USUALLY = {
    "isnan": False, "isinf": False, "isfinite": True, "equal": False, "not_equal": True,
    "less": False, "less_equal": False, "greater": True, "greater_equal": True,
}  # fmt: skip
_DEEPEST = 32


def usually(condition: Tensor, depth: int = 0) -> bool:
    """Of any element of an array of bools."""
    op = condition.op
    if isinstance(op, ir.Scalar):
        return bool(op.bits)
    if isinstance(op, ir.Constant):
        return bool(op.value.any())
    if isinstance(op, ir.Map) and op.function in _USUALLY:
        a, *others = args = [*map(_on_usual_way, condition.args)]
        if all(isinstance(x.op, ir.Scalar) for x in args):
            return bool(evaluate([build.map_(op.function, *args)], {})[0])
        is_nan_test = others == [a]
        is_ceiling = op.function == "greater" and _is_nonzero_number(others[0])
        return _USUALLY[op.function] != (is_nan_test or is_ceiling)
    if depth > _DEEPEST or not condition.args:
        return True
    found = (usually(x, depth + 1) for x in condition.args)
    if isinstance(op, ir.Map) and op.function == "invert":
        return not next(found)
    return all(found) if isinstance(op, ir.Map) and op.function == "bitwise_and" else any(found)


def _on_usual_way(t: Tensor) -> Tensor:
    """A test's result keeps the test's settings, which its methods then ask about."""
    if isinstance(t.op, ir.Result) and isinstance(t.args[0].op, ir.If):
        return results_like(t.args[0])[t.op.number]
    return t


def _is_nonzero_number(t: Tensor) -> bool:
    return isinstance(t.op, ir.Scalar) and t.op.bits != 0
