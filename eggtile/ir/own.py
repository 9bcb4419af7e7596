"""The type of a custom op's operand. Pickles of an `Operation` name this class, so it stays."""

from typing import NamedTuple

from eggtile.ir.dtypes import DType


class Type(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
