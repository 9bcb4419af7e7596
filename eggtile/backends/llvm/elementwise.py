"""The elementwise functions and casts, as inline LLVM IR that calls no library."""

from collections.abc import Sequence

from eggtile.backends.llvm.builder import Builder, Value
from eggtile.backends.llvm.lanes import VectorArithmetic, unwrap
from eggtile.backends.scalar import casts
from eggtile.backends.scalar.functions import compute
from eggtile.ir import expr as ex
from eggtile.ir.dtypes import BFLOAT16, FLOAT32, DType, to_bits
from eggtile.ir.ops import EXACT

# A NaN from one of these instructions is an operand's, or else has no payload.
_INSTRUCTIONS = ("add", "subtract", "multiply", "divide", "sqrt")
_COPIES = EXACT - {"fmod"}


def apply(b: Builder, function: str, args: Sequence[Value]) -> Value:
    """A row of the op table, on operands of one lane count that are not 16-bit floats.

    `function` may also be "exp_nonpositive", a shorter "exp" with the same bits for arguments that
    are at most 0 or NaN. This may start new blocks.
    """
    return unwrap(compute(function, *map(VectorArithmetic(b, args[0].lanes).wrap, args)))


def cast(b: Builder, x: Value, dtype: DType, source: ex.Expr | None = None) -> Value:
    """`x.astype(dtype)`. A float that an integer type cannot hold becomes some value of it.

    Rounding to bfloat16 takes eight instructions, and fewer if the expression for `x` allows.
    """
    value = VectorArithmetic(b, x.lanes).wrap(x)
    if source and (x.dtype, dtype) == (FLOAT32, BFLOAT16):
        if _is_bfloat16(source):
            return unwrap(casts.exactly_to_bfloat16(value))
        arithmetic = isinstance(source, ex.Apply) and source.function in _INSTRUCTIONS
        if arithmetic and all(map(_is_bfloat16, source.args)):
            return unwrap(casts.tidy_to_bfloat16(value))
    return unwrap(casts.cast(value, dtype))


def _is_bfloat16(e: ex.Expr, depth: int = 3) -> bool:
    """Whether a float32 is plainly a widened bfloat16."""
    match e:
        case ex.Read():
            return bool(e.source.dtype == BFLOAT16)
        case ex.Const():
            return to_bits(e.value, FLOAT32) & 0xFFFF == 0
        case ex.Apply(function="cast"):
            return e.args[0].dtype == BFLOAT16
        case ex.Apply() if depth and e.function in _COPIES:
            return all(_is_bfloat16(a, depth - 1) for a in e.args if a.dtype == FLOAT32)
    return False
