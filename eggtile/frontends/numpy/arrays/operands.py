"""Between what users pass and tensors: reading operands, and delivering results."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from eggtile.errors import InvalidType, InvalidValue, Unsupported, located
from eggtile.frontends import pairs
from eggtile.frontends.conforming import spread, with_shape
from eggtile.frontends.constants import snapshot
from eggtile.frontends.numpy.arrays.array import IMPLEMENTATIONS, Array
from eggtile.frontends.numpy.arrays.dimension import Dimension
from eggtile.frontends.numpy.arrays.memory import ArrayPlace, is_row_major
from eggtile.frontends.numpy.arrays.proxies import Proxy, is_shell, leaves, opened, require_decided
from eggtile.frontends.numpy.arrays.runtime_int import RuntimeInt
from eggtile.frontends.requirements import fit
from eggtile.ir import build
from eggtile.ir.dtypes import BOOL, INT64, WITH_COMPLEX, DType, NDArray
from eggtile.ir.indexmap import Shape
from eggtile.ir.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])

_SUPPORTED = {dtype: dtype for dtype in WITH_COMPLEX.values()}

PYTHONS = (bool, int, float, complex)  # the numbers that take their dtype from the other operand


def implements(*functions: object) -> Callable[[F], F]:
    """Enter a function that takes NumPy's arguments, in NumPy's order."""

    def register(implementation: F) -> F:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def supported(dtype: Any) -> DType:
    dtype = np.dtype(dtype)
    if dtype not in _SUPPORTED:
        instead = f"Use {', '.join(WITH_COMPLEX)}."
        raise Unsupported(located(f"dtype {dtype} is not supported. {instead}"))
    return _SUPPORTED[dtype]


def plain(x: object) -> NDArray:
    """`x` as an ndarray of a supported dtype, in either byte order."""
    x = _unwrapped(x)
    for item in leaves(x):
        if refusal := refusal_of_array_like(item):
            raise refusal
    array = np.asarray(x)
    supported(native(array))
    return array


def refusal_of_array_like(x: object) -> Unsupported | None:
    """The refusal of an object that is more than its data, as a Series with its labels is."""
    kind = x.__class__
    if kind in (np.ndarray, np.memmap) or issubclass(kind, np.generic | Array):
        return None
    if not any(hasattr(kind, f"__array_{name}__") for name in ("ufunc", "function", "priority")):
        return None
    return Unsupported(
        located(
            f"a {kind.__name__} has its own arithmetic, which tracing would lose. Convert it with "
            ".to_numpy() or np.asarray."
        )
    )


def native(array: NDArray) -> DType:
    dtype: DType = array.dtype
    return dtype if dtype.isnative else dtype.newbyteorder()


def is_traced(x: object) -> bool:
    x = _unwrapped(x)
    return isinstance(x, Array) or (isinstance(x, list | tuple) and any(map(is_traced, x)))


def is_weak(x: object) -> bool:
    """Whether it is one of `PYTHONS`, plain or traced."""
    return type(x) in PYTHONS or getattr(x, "_weak", False)


def read(x: Any, dtype: DType | None = None) -> Tensor:
    """The present value of anything array-like, cast to `dtype` if there is one."""
    x = _unwrapped(x)
    if isinstance(x, RuntimeInt):
        value: Tensor = x._number._as(INT64 if dtype is None else dtype)._place.read()
    elif isinstance(x, Array):
        value = x._place.read()
        if isinstance(x, Dimension) and x._weak and dtype is not None:
            _fit(x, dtype)
        if x._weak and dtype is not None and _drops_imaginary(x.dtype, dtype):
            raise InvalidType(located(f"a Python complex cannot become {dtype}. Take its .real."))
    elif is_traced(x):
        return read(IMPLEMENTATIONS[np.stack](x), dtype)
    elif dtype is not None and type(x) in PYTHONS:
        return build.scalar(np.array(x, dtype), dtype)  # NumPy raises if an int does not fit
    else:
        array = plain(x)
        value = snapshot(array.astype(native(array), copy=False))
    return value if dtype is None else cast(value, dtype)


def _fit(x: Dimension, dtype: DType) -> None:
    """NumPy does not wrap a Python int around. `Traced` sees to it that it fits an int64."""
    if dtype.kind in "iu" and dtype != np.int64:
        fit(x._dim, int(np.iinfo(dtype).min), int(np.iinfo(dtype).max), dtype)


def cast(x: Tensor, dtype: DType) -> Tensor:
    if _drops_imaginary(x.dtype, dtype):
        discards = located("casting complex values to real discards the imaginary part")
        warnings.warn(discards, np.exceptions.ComplexWarning, 2)
    return pairs.cast(x, dtype)


def _drops_imaginary(source: DType, target: DType) -> bool:
    return source.kind == "c" and target.kind != "c" and target != BOOL


def as_array(x: Any) -> Array:
    """`x` itself if it is traced, and otherwise a constant that cannot be written."""
    if isinstance(x, Array):
        return x
    place = ArrayPlace.new(read(x), dense=in_c_order(x))
    place.refusal = (
        Unsupported,
        "this is a view of a plain NumPy array, which cannot hold traced values. Use .copy().",
    )
    return Array(place)


def traced(x: Any) -> Any:
    """`as_array` for a composition, whose calls of NumPy's functions are not typed for ours."""
    return as_array(_unwrapped(x))


def specimen(x: Any) -> Any:
    """A small value that NumPy promotes as it would `x`."""
    if x is None or type(x) in PYTHONS:
        return x
    if isinstance(x, Array) and x._weak:
        return x.dtype.type(1).item()
    return np.ones(1, x.dtype if isinstance(x, Array | np.ndarray) else read(x).dtype)


def apparent_type(x: Any) -> type:
    """The type that the plain function would see."""
    if issubclass(type(x), Array):
        return type(specimen(x)[0] if x._scalar and not x._weak else specimen(x))
    require_decided(x)
    kind: type = x.__class__ if issubclass(type(x), Proxy) or is_shell(x) else type(x)
    return kind


def common_dtype(*operands: Any) -> DType:
    return supported(np.result_type(*map(specimen, operands)))


def outline(shape: Any) -> NDArray:
    """An array of this shape that takes no memory, for NumPy to check arguments against."""
    return np.broadcast_to(False, shape)


def static(value: Any) -> Any:
    """A shape, an axis or the like, which has to be known while tracing."""
    items = value if isinstance(value, list | tuple) else [value]
    for item in items:
        if isinstance(item, Array):
            item.__index__()
    return value


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(static(axis), rank)


def in_c_order(*operands: Any) -> bool:
    """Whether NumPy lays out an elementwise result of these in C order."""

    def one(x: Any) -> bool:
        x = _unwrapped(x)
        if isinstance(x, Array):
            return is_row_major(x._shape, x._place.strides)
        return not isinstance(x, np.ndarray) or is_row_major(x.shape, x.strides)

    return all(map(one, operands))


def new_array(value: Tensor, dense: bool = True) -> Array:
    return Array(ArrayPlace.new(value, dense))


def python_scalar(value: Tensor) -> Array:
    """A number of Python's own."""
    return Array(ArrayPlace.new(value, dense=True), scalar=True, weak=True)


def result(
    value: Tensor, operands: Iterable[Any] = (), out: Any = None, casting: Any = "unsafe"
) -> Array:
    """A function's result: written to `out`, or else a new array, or a scalar if it has no axes."""
    if out is None:
        return Array(ArrayPlace.new(value, in_c_order(*operands)), scalar=not value.shape)
    target = destination(out)
    if target._shape != (value := with_shape(value, target._shape)).shape:
        raise InvalidValue(located(f"a result of shape {value.shape} does not fit {target._shape}"))
    check_cast(value.dtype, target.dtype, casting)
    target._place.write(cast(value, target.dtype))
    return target


def destination(out: Any) -> Array:
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    if isinstance(out, np.ndarray):
        raise Unsupported(
            located(
                "this plain NumPy array cannot hold traced values. Write `a = a + x` for `a += x`, "
                "or make it with np.zeros(shape, like=x)."
            )
        )
    if not isinstance(out, Array) or out._scalar:
        raise InvalidType(located("only an array can be written to, and this is a scalar"))
    return out


def check_cast(source: DType, target: DType, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise InvalidType(
            located(f"cannot cast {source} to {target} by the rule {casting!r}. Use .astype().")
        )


def fitted(value: Tensor, shape: Shape) -> Tensor:
    """`value` broadcast as an assignment does it, which may drop leading axes of extent 1."""
    extra = max(value.rank - len(shape), 0)
    if extra and set(value.shape[:extra]) == {1}:
        value = build.reshape(value, value.shape[extra:])
    return spread(value, shape)


def _unwrapped(x: Any) -> Any:
    x = opened(x) if is_shell(x) else x
    return x._operand() if isinstance(x, Proxy) else x
