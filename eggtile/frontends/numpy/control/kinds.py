"""The numbers and arrays that one tensor can stand for, when they differ between ways or trips.

Arrays must agree in shape and dtype. A Python number joins a NumPy scalar as it would in a sum, so
`total = 0` can go on to be a float32, which is then mixed.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from eggtile.frontends.numpy.allocations.array import AllocatedArray
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import Dimension
from eggtile.frontends.numpy.arrays.heap import UNBOUND, Contents
from eggtile.frontends.numpy.arrays.memory import ArrayBuffer, ArrayPlace, Origin
from eggtile.frontends.numpy.arrays.operands import PYTHONS, in_c_order, native, read
from eggtile.frontends.numpy.arrays.proxies import operands
from eggtile.frontends.numpy.arrays.runtime_int import RuntimeInt
from eggtile.frontends.numpy.arrays.selection import Selection
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.functions.integers import LIMIT
from eggtile.frontends.numpy.functions.mixed import or_python
from eggtile.frontends.numpy.outside.numbers import Number
from eggtile.frontends.requirements import gathered
from eggtile.ir import build
from eggtile.ir.dtypes import BFLOAT16, BOOL, FLOAT64, INT64, WITH_COMPLEX, DType, kind, part_of
from eggtile.ir.indexmap import Shape
from eggtile.ir.sized import Extent
from eggtile.ir.tensor import Tensor

_PYTHON = {"b": bool, "i": int, "f": float, "c": complex}


class Unlike(Exception):
    """Values that no tensors can stand for. The text says what they are."""


class Kind(NamedTuple):
    shape: Shape
    dtype: DType
    scalar: bool = True
    weak: bool = False  # it is a number of Python's own
    dense: bool = True
    python: DType | None = None  # of the number that a mixed scalar may be: `functions/mixed.py`
    ragged: tuple[int, ...] = ()  # the axes whose extents are only room: `ragged.py`

    @property
    def zeros(self) -> Tensor:
        return build.full(self.shape, 0, self.dtype)

    @property
    def nbytes(self) -> Extent:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        if self.weak:
            return f"a Python {_PYTHON[self.dtype.kind].__name__}"
        sizes = "" if self.scalar else f"[{', '.join(map(str, self.shape))}]"
        return f"{self.dtype.name}{sizes}"


PYTHON_INT = Kind((), INT64, weak=True)
PYTHON_BOOL = Kind((), BOOL, weak=True)


def kind_of(value: Any) -> Kind | None:
    if type(value) in (Number, AllocatedArray):
        value = operands(value)
    if type(value) is Selection:
        value = value._packed
    cls = type(value)
    if cls is Tensor:  # an array's memory
        return Kind(value.shape, value.dtype, scalar=False)
    if cls in (Array, Dimension, RuntimeInt):
        dense = value._scalar or value._place.is_dense
        python = mixed.dtype if (mixed := or_python(value)) else None
        return Kind(value._shape, value.dtype, value._scalar, value._weak, dense, python)
    if cls in (bool, float, complex) or (cls is int and abs(value) < LIMIT):
        return Kind((), np.dtype(cls), weak=True)
    if (cls is np.ndarray or issubclass(cls, np.generic)) and native(
        value
    ) in WITH_COMPLEX.values():
        return Kind(value.shape, native(value), cls is not np.ndarray, False, in_c_order(value))
    return None


def described(value: Any) -> str:
    if type(value) is Contents:
        return f"a {value.kind.__name__} of {len(value.items)}"
    found = kind_of(value)
    is_word = value is None or type(value) is str or value is UNBOUND
    cls = value.kind if type(value) is Contents else value.__class__
    return str(found or (repr(value) if is_word else f"a {cls.__name__}"))


def joined(values: Sequence[Any]) -> Kind | None:
    kinds = [found for value in values if (found := kind_of(value))]
    if len(kinds) < len(values):
        return None
    strong = {k._replace(dense=True, python=None) for k in kinds if not k.weak}
    if not strong:
        return max(kinds, key=lambda k: "bifc".index(k.dtype.kind))
    common, *others = strong
    numbers = [(value, k) for value, k in zip(values, kinds, strict=True) if k.weak]
    if others or (numbers and not common.scalar):
        return None
    if not all(_fits(value, k, common.dtype) for value, k in numbers):
        return None
    pythons = [k.dtype if k.weak else k.python for k in kinds if k.weak or k.python is not None]
    python = np.result_type(*pythons) if pythons else None
    return common._replace(dense=all(k.dense for k in kinds), python=python)


def _fits(number: Any, its: Kind, dtype: DType) -> bool:
    """Whether the dtype has the Python number's kind and magnitude."""
    if "bifc".index(its.dtype.kind) > "bifc".index(kind(dtype).replace("u", "i")):
        return False
    if kind(dtype) in "fc":
        return type(number) not in (int, float, complex) or _survives(number, part_of(dtype))
    if type(number) is int:
        return bool(np.iinfo(dtype).min <= number <= np.iinfo(dtype).max)
    return dtype == INT64 or its.dtype.kind == "b"


def _survives(number: Any, dtype: DType) -> bool:
    """Whether the dtype has its magnitude, as float32 does not that of 1e-300."""
    if kind(dtype) != "f":
        return True
    limits, size = np.finfo(np.float32 if dtype == BFLOAT16 else dtype), abs(number)
    return not (0 < size < float(limits.tiny) or float(limits.max) < size < math.inf)


def is_rounded(value: Any, to: Kind) -> bool:
    """Whether becoming of that kind may change a number."""
    own = kind_of(value)
    if (
        not own
        or own.dtype == to.dtype
        or kind(to.dtype) not in "fc"
        or part_of(to.dtype) == FLOAT64
    ):
        return False
    return type(value) not in PYTHONS or complex(to.dtype.type(value)) != value


def is_narrowed(value: Any, to: Kind) -> bool:
    """The same, or what is computed from it."""
    own = kind_of(value)
    is_int = own is not None and own.weak and kind(to.dtype) in "iu"
    return is_rounded(value, to) or (is_int and to.dtype != INT64)


def tensor_of(value: Any, of: Kind) -> Tensor:
    return value if type(value) is Tensor else read(value, of.dtype)


def value_of(t: Tensor, of: Kind) -> Array:
    value = Array(ArrayPlace.new(t, of.dense), of.scalar, of.weak)
    if current().world.mode == "inline":  # an expression is all that is left of the trace
        value._origin = Origin(requirements=gathered())
    return value


def tag_of(place: ArrayPlace) -> Tensor:
    """An int64 that says which array it is."""
    numbers = current().loops.tagged
    return place.tag or build.size(numbers.setdefault(place, len(numbers) + 1))


def place_of(value: Any) -> ArrayPlace | None:
    """Of an array that may be written to."""
    if type(value) is AllocatedArray:
        value = value._source()
    return value._place if type(value) is Array and not value._scalar else None


def buffer_of(value: Any) -> ArrayBuffer | None:
    return place.buffer if (place := place_of(value)) else None
