"""The elementwise functions and casts, as inline LLVM IR that calls no library."""

from collections.abc import Sequence

from eggtile.backends.llvm.builder import Builder, Value
from eggtile.backends.llvm.lanes import Lanes, unwrap
from eggtile.backends.scalar import casts
from eggtile.backends.scalar.functions import compute
from eggtile.ir.dtypes import DType


def apply(b: Builder, function: str, args: Sequence[Value]) -> Value:
    """A row of the op table, on operands of one lane count that are not 16-bit floats.

    `function` may also be "exp_nonpositive", a shorter "exp" with the same bits for arguments that
    are at most 0 or NaN. This may start new blocks.
    """
    return unwrap(compute(function, *map(Lanes(b, args[0].lanes).wrap, args)))


def cast(b: Builder, x: Value, dtype: DType) -> Value:
    """`x.astype(dtype)`. A float that an integer type cannot hold becomes some value of it."""
    return unwrap(casts.cast(Lanes(b, x.lanes).wrap(x), dtype))
