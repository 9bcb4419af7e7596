"""The traced array. It forwards NumPy's protocols, operators and methods to the functions."""

import functools
import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from eggtile.errors import (
    Error,
    InvalidAttribute,
    InvalidType,
    Unsupported,
    UnsupportedAttribute,
    called_library,
    forget,
    located,
)
from eggtile.frontends.numpy.arrays.flat import Flat
from eggtile.frontends.numpy.arrays.memory import ArrayPlace, Origin, OrPython, ViewCall
from eggtile.frontends.numpy.arrays.proxies import (
    Proxy,
    is_closed,
    leaves,
    opened,
    resolved,
)
from eggtile.frontends.numpy.arrays.refusals import ADVICE, instead_of, reported
from eggtile.frontends.numpy.arrays.state import (
    ACTIVE,
    OverBudget,
    count_operation,
    is_followed,
    require_one_way,
    suspect,
    unwatched,
)
from eggtile.frontends.requirements import gathering, rely_on
from eggtile.frontends.statements import needs
from eggtile.ir import tensor as ir
from eggtile.ir.control import local_names
from eggtile.ir.dtypes import DType, NDArray
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import Shape
from eggtile.ir.interpret import evaluate
from eggtile.ir.sized import varies
from eggtile.ir.tensor import Carried, Input, Size, Tensor

# Keyed by NumPy's function. A method with no such function is keyed by ndarray's, a ufunc's method
# by np.ufunc's, and an operator that differs from its ufunc by the function in `operator`.
IMPLEMENTATIONS: dict[object, Callable[..., Any]] = {}
# The key of what stands in for them all where an operand is `x[mask]`. It takes the function's key.
ON_SELECTIONS = "on selections"
# That of what checks a call where an operand may be Python's number. It takes the call.
ON_MIXED_SCALARS = "on mixed scalars"
# That of what makes a library step, of a function, its arguments and its keywords.
ON_LIBRARY = "on library"
# That of what refuses a function that is not known to be right for complex operands.
ON_COMPLEX = "on complex numbers"
_NEVER_STEPS = {ON_LIBRARY, operator.call, operator.getitem, operator.setitem}
_NEVER_STEPS |= {np.may_share_memory, np.shares_memory, np.ndarray.__dlpack__}
_KNOWING_MIXED = {operator.call, operator.getitem, operator.setitem, np.shape, np.ndarray.item}
_PURE = ir.Constant | ir.Scalar | ir.Iota | ir.Map | ir.Cast | ir.Reduce | ir.View | ir.Reshape
_CALLING_BACK = {np.apply_along_axis, np.fromfunction, np.piecewise}


def dispatch(key: object, name: str, /, *args: Any, **kwargs: Any) -> Any:
    given = [*leaves((args, kwargs))]
    if any(map(is_closed, given)):
        args, kwargs = opened(args), opened(kwargs)
        given = [*leaves((args, kwargs))]
    try:
        with nullcontext() if key in _CALLING_BACK else unwatched():
            return _dispatch(key, name, args, kwargs, given)
    except Unsupported:
        suspect_among(given)
        raise


def suspect_among(values: Iterable[Any]) -> None:
    unwrapped = (x._operand() if issubclass(type(x), Proxy) else x for x in values)
    suspect(*(x for x in unwrapped if issubclass(type(x), Array)))


def _dispatch(
    key: object, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], given: list[Any]
) -> Any:
    """What has no composition, or is refused by its own, is left to the library."""
    if key not in IMPLEMENTATIONS:
        return _applied(ON_LIBRARY, name, _as_step(key, args, kwargs), {}, given)
    try:
        return _applied(key, name, args, kwargs, given)
    except Unsupported as refusal:
        if _may_yet_compose(key, given) or key in _NEVER_STEPS or isinstance(refusal, OverBudget):
            raise
        try:
            step = (*_as_step(key, args, kwargs), None, False)
            result = _applied(ON_LIBRARY, name, step, {}, given)
        except Error as error:
            is_named = any(varies(*x._shape) for x in _arrays(given))  # so samples prove nothing
            loser, winner = (
                (error, refusal) if is_named or isinstance(error, Unsupported) else (refusal, error)
            )
            forget(loser)
            raise winner from None
        forget(refusal)
        return result


def _may_yet_compose(key: object, given: list[Any]) -> bool:
    """Whether another attempt may know the value of an int, and then do without the library."""
    trace = ACTIVE.get()
    if key is np.ufunc.__call__ or not trace or trace.world.inputs.lessons.all_pinned:
        return False
    return any(isinstance(x, Array) and x._scalar and x.dtype.kind in "iu" for x in given)


def _as_step(key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    if key is np.ufunc.__call__:
        key, *rest = args
    elif getattr(key, "__objclass__", None) is np.ufunc:
        key, rest = getattr(args[0], key.__name__), [*args[1:]]
    else:
        rest = [*args]
    return key, tuple(rest), kwargs


def _applied(
    key: object, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], given: list[Any]
) -> Any:
    count_operation()
    if key is not ON_LIBRARY and any(isinstance(x, Proxy) for x in given):
        args, kwargs = reported(name, resolved, key, IMPLEMENTATIONS[key], args, kwargs)
    if key is not ON_LIBRARY and any(map(is_complex, given)):
        IMPLEMENTATIONS[ON_COMPLEX](key, name)
    if key is not ON_LIBRARY and any(isinstance(x, Array) and len(x._parts) > 1 for x in given):
        key, args = ON_SELECTIONS, (key, *args)
    operands = [*_arrays([*args, *kwargs.values()])]
    before = {x._place.buffer: x._place.buffer.assignments for x in operands}
    contents = [buffer.origin for buffer in before]
    with gathering() as found:
        call = IMPLEMENTATIONS[key]  # a step reports its own errors, and keeps `np.errstate`
        result = call(*args) if key is ON_LIBRARY else reported(name, call, *args, **kwargs)
        results = [*_arrays([result])]
        if key not in _KNOWING_MIXED and any(x._or_python for x in operands):
            IMPLEMENTATIONS[ON_MIXED_SCALARS](key, args, kwargs)
        _note_new_extents(operands, results)
    own = Origin(tuple(x._origin for x in operands), requirements=tuple(found))
    origin = Origin((*contents, own))
    for buffer in (*before, *(x._place.buffer for x in results)):
        if before.get(buffer) != buffer.assignments:  # it is new, or was written
            buffer.origin = origin
    for x in results:
        if not any(x is operand for operand in operands):
            x._origin = Origin((x._origin, own))
    # Which view `trim_zeros` gives depends on values that may yet change, so its own slice stands.
    if key not in (ON_LIBRARY, np.trim_zeros):
        _note_views(key, args, kwargs, operands, result)
    return result


def is_complex(x: Any) -> bool:
    if isinstance(x, Array | np.ndarray | np.generic):
        return bool(x.dtype.kind == "c")
    return isinstance(x, complex)


def _note_views(key: object, args: Any, kwargs: Any, operands: list["Array"], result: Any) -> None:
    several = isinstance(result, list | tuple)
    for index, x in enumerate(result if several else [result]):
        if type(x) is not Array or any(x._place is y._place for y in operands):
            continue
        for y in operands:
            if y._place.buffer.clock is x._place.buffer.clock:
                named = {name: _places(value) for name, value in kwargs.items()}
                x._place.view_call = ViewCall(
                    y._place, key, _places(args), named, index if several else None
                )
                break


def _places(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_places, value))
    return value._place if type(value) is Array and not value._scalar else value


def _note_new_extents(operands: list["Array"], results: list["Array"]) -> None:
    """`x[1:]` of no elements is as good as empty, until it is joined, padded or reshaped."""
    named = [n for x in operands for n in x._shape if varies(n)]
    if named:
        old = functools.reduce(operator.or_, (Counter(x._shape) for x in operands))
        if any((Counter(x._shape) - old).keys() - {1} for x in results):
            rely_on(named)


def _arrays(values: Iterable[object]) -> Iterator["Array"]:
    for value in values:
        if isinstance(value, Array):
            yield from value._parts
        elif isinstance(value, list | tuple):
            yield from _arrays(value)
        elif isinstance(value, slice):
            yield from _arrays([value.start, value.stop])
        elif isinstance(value, dict):
            yield from _arrays(value.values())


def _method(function: Any) -> Callable[..., Any]:
    def method(self: "Array", *args: Any, **kwargs: Any) -> Any:
        return dispatch(function, function.__name__, self, *args, **kwargs)

    return method


def _operator(ufunc: np.ufunc, form: str = "") -> Callable[..., Any]:
    def method(self: "Array", *others: Any) -> Any:
        if others and getattr(type(others[0]), "__array_ufunc__", True) is None:
            return NotImplemented
        operands = (*others, self) if form == "reflected" else (self, *others)
        out = self if form == "in place" and not self._scalar else None
        return dispatch(operator.call, ufunc.__name__, ufunc, operands, out)

    return method


def _operators(ufunc: np.ufunc) -> tuple[Callable[..., Any], ...]:
    return tuple(_operator(ufunc, form) for form in ("", "reflected", "in place"))


def _described(number: Tensor) -> str:
    """One of Python's own, by what it comes from."""
    sources = postorder([number], lambda t: t.args)
    sizes = [t for t in sources if isinstance(t.op, Size)]
    if not sizes or any(isinstance(t.op, Input | Carried) for t in sources):
        return f"a traced {type(number.dtype.type().item()).__name__}"
    is_local = any(map(local_names, sizes))
    return "a counter, or of a size that data decides" if is_local else "a named dimension"


class Array:
    """An array whose shape and dtype are known and whose values are not.

    A `_scalar` stands for a NumPy scalar, which is immutable. If it is also `_weak` it stands for
    a Python float or bool, which takes its dtype from the other operand. `_origin` has what
    this view of its buffer owes to named dimensions.
    """

    __slots__ = ("__weakref__", "_origin", "_place", "_scalar", "_weak")

    def __init__(self, place: ArrayPlace, scalar: bool = False, weak: bool = False) -> None:
        self._place, self._scalar, self._weak = place, scalar, weak
        self._origin = Origin()

    @property
    def _parts(self) -> tuple["Array", ...]:
        """The arrays in memory that it stands for."""
        return (self,)

    @property
    def _or_python(self) -> OrPython | None:
        return self._place.or_python if self._scalar else None

    @property
    def _shape(self) -> Shape:
        """With a `Dim` where `shape` has a `Dimension`."""
        return self._place.shape

    @property
    def shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = IMPLEMENTATIONS[np.shape](self)
        return shape

    @shape.setter
    def shape(self, shape: tuple[int, ...]) -> None:
        require_one_way("an array's shape is assigned to", "Use .reshape().")
        new = self.reshape(shape)
        if new._place.buffer is not self._place.buffer:
            raise InvalidAttribute(located("this shape may need a copy. Use .reshape()."))
        self._place, self._origin = new._place, new._origin

    @property
    def dtype(self) -> DType:
        return self._place.last.dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        size: int = IMPLEMENTATIONS[np.size](self)
        return size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    device = "cpu"
    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))
    real = property(_method(np.real), lambda self, value: self.real.__setitem__(..., value))
    imag = property(_method(np.imag), lambda self, value: self.imag.__setitem__(..., value))
    flags = property(lambda self: IMPLEMENTATIONS[np.ndarray.flags](self))
    flat = property(Flat, lambda self, value: Flat(self).__setitem__(slice(None), value))

    def __repr__(self) -> str:
        self._refuse_text(sys._getframe(1))
        return f"<traced {self._place.last.type}>"

    def _refuse_text(self, caller: FrameType | None = None) -> None:
        """A message of ours or a debugger may show it, but the traced function may not."""
        if caller is None or is_followed(caller.f_code):
            self._refuse("making text", "Give the array itself to print(), or return it.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return dispatch(getattr(np.ufunc, method), name, ufunc, *inputs, **kwargs)

    def __array_function__(
        self, function: Any, types: object, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Any:
        # There are no subclasses to keep, and the target decides the device.
        kwargs = {k: value for k, value in kwargs.items() if k not in ("subok", "device")}
        return dispatch(function, f"{function.__module__}.{function.__name__}", *args, **kwargs)

    __array_namespace__ = _method(np.ndarray.__array_namespace__)
    to_device, __dlpack__ = _method(np.ndarray.to_device), _method(np.ndarray.__dlpack__)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __divmod__, __rdivmod__ = _operator(np.divmod), _operator(np.divmod, "reflected")
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __neg__, __pos__ = _operator(np.negative), _operator(np.positive)
    __abs__, __invert__ = _operator(np.absolute), _operator(np.invert)
    __getitem__ = _method(operator.getitem)

    sum, prod, mean = _method(np.sum), _method(np.prod), _method(np.mean)
    var, std, trace = _method(np.var), _method(np.std), _method(np.trace)
    min, max, any, all = _method(np.min), _method(np.max), _method(np.any), _method(np.all)
    argmin, argmax = _method(np.argmin), _method(np.argmax)
    cumsum, cumprod = _method(np.cumsum), _method(np.cumprod)
    dot, clip, round = _method(np.dot), _method(np.clip), _method(np.round)
    take, repeat, diagonal = _method(np.take), _method(np.repeat), _method(np.diagonal)
    ravel, squeeze, swapaxes = _method(np.ravel), _method(np.squeeze), _method(np.swapaxes)
    astype, copy = _method(np.ndarray.astype), _method(np.ndarray.copy)
    flatten, fill = _method(np.ndarray.flatten), _method(np.ndarray.fill)
    reshape, transpose = _method(np.ndarray.reshape), _method(np.ndarray.transpose)
    choose, searchsorted = _method(np.choose), _method(np.searchsorted)
    put, nonzero = _method(np.put), _method(np.nonzero)
    sort, partition = _method(np.ndarray.sort), _method(np.ndarray.partition)
    argsort, argpartition = _method(np.ndarray.argsort), _method(np.ndarray.argpartition)
    conj = conjugate = _method(np.ndarray.conjugate)
    view = _method(np.ndarray.view)

    def __setitem__(self, index: Any, value: Any) -> None:
        """The array API standard has no scalars, so in an expression one can be written to."""
        is_scalar = self._scalar and not self._weak and not ACTIVE.get()
        target = dispatch(np.array, "array", self) if is_scalar else self
        dispatch(operator.setitem, "setitem", target, index, value)
        if is_scalar:
            self._place, self._origin = target._place, target._origin

    def __copy__(self) -> Any:
        return self if self._scalar else self.copy("K")

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __len__(self) -> int:
        if not self.shape:
            raise InvalidType(located("an array of no axes has no length and no items"))
        if not isinstance(n := self._shape[0], int):
            raise Unsupported(
                located(
                    f"len() or a loop over an array needs the value of {n}, which is not known "
                    "until a call. Use x.shape[0], and work on the whole axis at once."
                )
            )
        return n

    def __iter__(self) -> Iterator["Array"]:
        return (self[i] for i in range(len(self)))

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        suspect(self)
        kind = UnsupportedAttribute if hasattr(np.ndarray, name) else InvalidAttribute
        raise kind(located(f"a traced array has no `{name}`. {ADVICE}"))

    def __bool__(self) -> bool:
        if (trace := ACTIVE.get()) and trace.guessing:
            return bool(trace.guessing.guess(self))
        return bool(
            self._value(
                "`if`, `while`, `and`, `or`, `not`, min() or max()",
                "Only code that jit follows can test it, and not a generator. Use np.where, `&`, "
                "`|`, `~`, eggtile.branch or eggtile.loop_while.",
            )
        )

    def __hash__(self) -> NoReturn:
        if not self._scalar:
            raise InvalidType(located("unhashable type: 'numpy.ndarray'"))
        self._refuse("a set or a dict's key", "Keep the table in an array, and index that.")

    def __float__(self) -> float:
        instead = "Use .astype() and NumPy's functions."
        return float(self._value("float() or a function of `math`", instead))

    def __complex__(self) -> complex:
        instead = "Use .astype() and NumPy's functions."
        return complex(self._value("complex() or a function of `cmath`", instead))

    def __int__(self) -> int:
        return int(self._value("int()", "Use .astype(int)."))

    def __index__(self) -> int:
        what = "a size, an axis, a slice's bound or an index into a list"
        return operator.index(
            self._value(what, "Pass a Python int, or index with an integer array.")
        )

    def __round__(self, digits: int | None = None) -> NoReturn:
        self._refuse("round()", "Use np.round.")

    def __format__(self, spec: str) -> str:
        if spec:
            self._refuse("formatting a number", "Return it, and print it outside.")
        self._refuse_text(sys._getframe(1))
        return repr(self)

    def item(self, *index: Any) -> Any:
        return dispatch(np.ndarray.item, "item", self, *index)

    def tolist(self) -> NoReturn:
        self._refuse(".tolist()", "Use the array itself.")

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray:
        if instead := instead_of(package := called_library()):
            self._refuse(package, instead)
        self._refuse(
            "making, filling or indexing a plain NumPy array",
            "Where jit does not follow the code, use the traced array `x` as it is, or np.stack, "
            "or make the other array a traced one: np.zeros(shape, like=x), "
            "np.asarray(table, like=x).",
        )

    def _value(self, what: str, instead: str) -> Any:
        """An expression has one if it is made of constants, as `xp.asarray(3) + 1` is."""
        if ACTIVE.get() or type(self) is not Array or self.ndim:
            self._refuse(what, instead)
        tensors = postorder([value := self._place.read()], needs)
        if any(t.varies or not isinstance(t.op, _PURE) for t in tensors):
            self._refuse(what, instead)
        return evaluate([value], {})[0][()]

    def _refuse(self, what: str, instead: str) -> NoReturn:
        value = _described(self._place.last) if self._weak else "an array"
        suspect(self)
        raise Unsupported(
            located(
                f"{what} needs the value of {value}, which is not known while tracing. {instead}"
            )
        )
