"""Evaluating terms, with a mask of the elements that the rules of numerics do not pin down.

A `Semantics` takes a term and values for its leaves, and gives an `Evaluated`. `BitSemantics` is
what an `exact` rule must keep, and `RealSemantics` what any rule must. An element is *unspecified*
if any value will do for it, as for a NaN cast to an integer, or a sum that its order could change.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eggtile.claims.sizes import fold_length
from eggtile.claims.values import Data
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import BOOL, FLOAT64, DType, NDArray, finfo, kind
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import Shape
from eggtile.ir.interpret import evaluate
from eggtile.ir.ops import FUNCTIONS
from eggtile.ir.sized import fixed
from eggtile.ir.tensor import Tensor

MOVES = ir.View | ir.Reshape | ir.Update | ir.Gather
EXTREMA = ("maximum", "minimum", "fmax", "fmin")
# These never round.
SELECTIONS = (
    *EXTREMA, "where", "absolute", "negative", "sign", "copysign", "floor", "ceil", "trunc", "rint",
    "replace",
)  # fmt: skip
ARITHMETIC = ("add", "subtract", "multiply", "divide", "fma")
_GROWING = ("exp", "exp2", "expm1", "sinh", "cosh", "power")
_SHORT, _CHECKED = 2**12, 2**26
_HUGE = 1e150  # up to which float64 holds the product of any two values


class Evaluated(NamedTuple):
    array: NDArray
    unspecified: NDArray  # where any value will do
    undefined: NDArray  # where it is made from a pole, or from outside a function's domain


class Applied(NamedTuple):
    """One operation's result. Its masks have only what this operation adds to its operands'."""

    array: NDArray
    unspecified: NDArray | bool = False
    undefined: NDArray | bool = False


def function_of(t: Tensor) -> str:
    """The function that it maps, reduces or scatters by, or "". A product reduces by "add"."""
    return "add" if isinstance(t.op, ir.Matmul) else getattr(t.op, "function", "")


def is_sum(t: Tensor) -> bool:
    """Whether it is a fold of floats, whose order is free."""
    folds = isinstance(t.op, ir.Reduce | ir.Matmul) and function_of(t) in ("add", "multiply")
    return folds and kind(t.dtype) == "f"


def is_comparison(t: Tensor) -> bool:
    return isinstance(t.op, ir.Map) and FUNCTIONS[t.op.function].predicate


def step(op: ir.Op, t: Tensor, args: Sequence[NDArray], dtype: DType) -> NDArray:
    """`op` in the place of `t`, by the IR's interpreter."""
    inputs = tuple(Tensor(ir.Input(str(n)), (), a.shape, a.dtype) for n, a in enumerate(args))
    dense = {str(n): np.require(a, requirements="C") for n, a in enumerate(args)}
    return evaluate([Tensor(op, inputs, t.shape, dtype)], dense)[0]


def _dependents(
    t: Tensor, masks: Sequence[NDArray], args: Sequence[NDArray], shape: Shape
) -> NDArray:
    """The elements of `t` that depend on those of its operands that are masked."""
    reached: object = False
    if any(mask.any() for mask in masks):
        match t.op:
            case ir.Map("where"):
                reached = masks[0] | np.where(args[0], masks[1], masks[2])
            case ir.Map() | ir.Cast():
                reached = np.any(np.broadcast_arrays(*masks), 0)
            case ir.Reduce(_, axes):
                reached = masks[0].any(axes, keepdims=True)
            case ir.Scan(_, axis):
                reached = np.logical_or.accumulate(masks[0], axis)
            case ir.Matmul():
                reached = masks[0].any(-1, keepdims=True) | masks[1].any(-2, keepdims=True)
            case ir.Gather():
                reached = step(t.op, t, [masks[0], args[1]], BOOL) | masks[1].any()
            case ir.Scatter(function, axis):
                op = ir.Scatter("replace" if function == "replace" else "maximum", axis)
                reached = step(op, t, [masks[0], args[1], masks[2]], BOOL) | masks[1].any()
            case ir.CustomCall():
                reached = True
            case _:
                reached = step(t.op, t, masks, BOOL)
    return np.full(shape, reached, BOOL)


def _is_short(x: NDArray, limit: int = _SHORT) -> NDArray:
    """Where a value is so short that sums and products of such are exact, in float64. Below
    `_CHECKED`, one is exact if its result is short too."""
    x = x.astype(FLOAT64, copy=False)
    return np.asarray((np.abs(x) < limit) & (x * 256 == np.rint(x * 256)))


def _is_round(x: NDArray, dtype: DType) -> bool:
    """Whether it is unlikely to be what rounding to `dtype` left of another number."""
    whole = x % 1 == 0 and abs(x) <= max(64, 2 ** (int(finfo(dtype).nmant) - 4))
    return bool(whole or np.frexp(x)[0] * 8 % 1 == 0)


def _zeros(x: NDArray) -> tuple[NDArray, NDArray]:
    """Where it is -0.0, and where it is 0.0."""
    return (x == 0) & np.signbit(x), (x == 0) & ~np.signbit(x)


class Semantics:
    """What all kinds of evaluation share. With `elementwise`, broadcasts do nothing, so that
    elementwise terms take arrays of any one shape."""

    def __init__(self, elementwise: bool) -> None:
        self.elementwise = elementwise

    def __call__(self, root: Tensor, data: Data, trusting: bool = True) -> Evaluated:
        """A right side is not `trusting`: it must not bring in an unspecified cast or power."""
        values: dict[Tensor, Evaluated] = {}
        for t in postorder([root], lambda t: t.args):
            if self.elementwise and isinstance(t.op, ir.View):
                values[t] = values[t.args[0]]
                continue
            args = [values[a].array for a in t.args]
            strays = self.strays(t, args)
            applied = self.apply(t, args, data)
            shape = applied.array.shape
            unspecified = _dependents(t, [values[a].unspecified for a in t.args], args, shape)
            unspecified = unspecified | applied.unspecified | (strays & trusting)
            undefined = _dependents(t, [values[a].undefined for a in t.args], args, shape)
            values[t] = Evaluated(applied.array, unspecified, undefined | applied.undefined)
        return values[root]

    def strays(self, t: Tensor, args: list[NDArray]) -> NDArray:
        """Where NumPy would raise or vary. What would raise is replaced, in `args`."""
        stray: object = False
        match t.op:
            case ir.Cast() if kind(t.args[0].dtype) == "f" and kind(t.dtype) in "iu":
                whole, info = np.trunc(args[0].astype(FLOAT64)), np.iinfo(t.dtype)
                stray = ~((whole >= info.min) & (whole < info.max + 1))
            case ir.Map("power") if kind(t.dtype) == "i":
                stray, args[1] = args[1] < 0, np.asarray(np.maximum(args[1], 0))
            case ir.Gather(axis) | ir.Scatter(_, axis):
                inside = np.asarray(np.clip(args[1], 0, args[0].shape[axis] - 1))
                stray, args[1] = (inside != args[1]).any(), inside
        return np.asarray(stray)

    def apply(self, t: Tensor, args: list[NDArray], data: Data) -> Applied:
        """The operation of `t`, on these values of its operands."""
        raise NotImplementedError


class BitSemantics(Semantics):
    """NumPy's bits, unspecified where they could depend on the order of a sum."""

    def __init__(self, elementwise: bool, sides: Sequence[Tensor]) -> None:
        super().__init__(elementwise)
        terms = [postorder([side], lambda t: t.args) for side in sides]
        self.parts: set[Tensor] = set()  # sums that may be part of a longer one
        has_product = [any(isinstance(t.op, ir.Matmul) for t in side) for side in terms]
        regrouped = any(has_product) and not all(has_product)
        for side in terms:
            for t in reversed(side):
                joins = function_of(t) in ("add", "subtract") and not isinstance(t.op, ir.Matmul)
                joins |= is_sum(t) and isinstance(t.op, ir.Reduce)
                if regrouped or joins or (isinstance(t.op, MOVES) and t in self.parts):
                    self.parts.update(t.args)
            if regrouped:
                self.parts.update(side)

    def apply(self, t: Tensor, args: list[NDArray], data: Data) -> Applied:
        if t in data:
            return Applied(data[t])
        if is_sum(t):
            return self.fold(t, args)
        function, unspecified = function_of(t), np.asarray(False)
        if function == "fma" and kind(t.dtype) == "f":
            a, b, c = (x.astype(FLOAT64).astype(np.longdouble) for x in args)
            return Applied(np.asarray(a * b + c).astype(FLOAT64).astype(t.dtype))
        array = step(t.op, t, args, t.dtype)
        if function in ("signbit", "copysign"):
            unspecified = np.isnan(args[-1])
        elif function in EXTREMA and kind(t.dtype) == "f":
            negative, positive = (
                _dependents(t, masks, args, array.shape)
                for masks in zip(*map(_zeros, args), strict=True)
            )
            unspecified = negative & positive & (array == 0)
        elif isinstance(t.op, ir.CustomCall):
            unspecified = np.asarray(kind(t.dtype) == "f") & np.isfinite(array) & (array != 0)
        return Applied(array, unspecified)

    def fold(self, t: Tensor, args: list[NDArray]) -> Applied:
        """Summed in more precision, and rounded once."""
        wide = np.dtype(np.longdouble) if t.dtype == FLOAT64 and fixed(t.size) < 4096 else FLOAT64
        args = [a.astype(wide) for a in args]
        total = step(t.op, t, args, wide)
        sizes = [np.abs(np.where(np.isfinite(a), a, 1)) for a in args]
        count = args[0].shape[-1] if len(args) > 1 else args[0].size // fixed(t.size)
        if function_of(t) == "add":
            bound = step(t.op, t, sizes, wide)
            scale = bound * _dependents(
                t, [~_is_short(a) & np.isfinite(a) for a in args], args, t.shape
            )
        else:
            bound = step(t.op, t, [np.maximum(sizes[0], 1 / (sizes[0] + (sizes[0] == 0)))], wide)
            scale = np.abs(total)
        error, info = scale * count * np.finfo(wide).eps, finfo(t.dtype)
        array, low, high = (
            np.asarray(x).astype(FLOAT64).astype(t.dtype)
            for x in (total, total - error, total + error)
        )
        rounded = (array != total) | (error > 0) if t in self.parts else False
        unspecified = ((low != high) | rounded) & np.isfinite(total)
        return Applied(array, unspecified | (bound > float(info.max) / 4))


class RealSemantics(Semantics):
    """Floats as real numbers, in float64. With `rng`, each step that rounds is off by a random few
    units, and the spread of a few such runs shows how well a result is conditioned."""

    def __init__(
        self,
        elementwise: bool,
        rng: np.random.Generator | None = None,
        native: bool = False,
        opaque: bool = False,
        firm: bool = False,
    ) -> None:
        """The units are those of each tensor's own dtype if `native`, and else of float64. With
        `opaque`, functions other than arithmetic are replaced by ones that obey no laws. With
        `firm`, a scalar that is compared is taken to be just what it is."""
        super().__init__(elementwise)
        self.rng, self.native, self.opaque, self.firm = rng, native, opaque, firm

    def apply(self, t: Tensor, args: list[NDArray], data: Data) -> Applied:
        floating, function = kind(t.dtype) == "f", function_of(t)
        dtype = FLOAT64 if floating else t.dtype
        if t in data:
            return Applied(data[t].astype(dtype, copy=False))
        if isinstance(t.op, ir.Scalar):
            array = step(t.op, t, [], t.dtype).astype(dtype)
            # Any other may stand for a number that its dtype cannot hold.
            if floating and not _is_round(array, t.dtype):
                return Applied(self.perturbed(array, np.abs(array), t.dtype), ~np.isfinite(array))
            return Applied(array)
        if self.firm and is_comparison(t):
            args = [
                step(a.op, a, [], a.dtype).astype(x.dtype) if isinstance(a.op, ir.Scalar) else x
                for x, a in zip(args, t.args, strict=True)
            ]
        if self.opaque and floating and function and function not in (*ARITHMETIC, *SELECTIONS):
            salt = 1 + list(FUNCTIONS).index(function) / 16
            mixed = sum(np.arcsinh(a * (salt + n)) for n, a in enumerate(args))
            return Applied(self.perturbed(np.asarray(mixed), np.abs(mixed), FLOAT64))
        if isinstance(t.op, ir.CustomCall):
            # Its steps are hidden, so its operands take their noise.
            args = [
                self.perturbed(x, 4 * np.abs(x), a.dtype) if kind(a.dtype) == "f" else x
                for x, a in zip(args, t.args, strict=True)
            ]
        array = step(t.op, t, args, dtype)
        if not floating or function in SELECTIONS or isinstance(t.op, MOVES):
            return Applied(array)
        sizes = [np.abs(a.astype(FLOAT64, copy=False)) for a in args]
        size, finite = np.abs(array), np.isfinite(array)
        broken = ~finite & ~_dependents(t, [~np.isfinite(a) for a in args], args, array.shape)
        limit = float(finfo(t.dtype).max) / 4 if self.native else np.inf
        unspecified = finite & (size > 0) & ((size > min(limit, _HUGE)) | (size < 1 / _HUGE))
        if function in ARITHMETIC and not self.native:
            # With such an operand, an infinity or a zero may only show the limits of float64.
            far = [np.isfinite(x) & (x > 0) & ((x > _HUGE) | (x < 1 / _HUGE)) for x in sizes]
            unspecified = unspecified | (
                (broken | (array == 0)) & _dependents(t, far, args, array.shape)
            )
        if function in _GROWING or (function == "multiply" and not isinstance(t.op, ir.Map)):
            zero = _dependents(
                t, [(a == 0) & (n == 0) for n, a in enumerate(args)], args, array.shape
            )
            lost = (broken & np.isinf(array)) | ((array == 0) & (not self.native))
            unspecified = unspecified | (lost & ~zero)
        if function == "multiply" and isinstance(t.op, ir.Reduce | ir.Scan) and not self.native:
            # A long product may leave the range of float64 on its way, and come back.
            swings = np.maximum(sizes[0], 1 / np.where(sizes[0] > 0, sizes[0], 1))
            unspecified = unspecified | (step(t.op, t, [swings], FLOAT64) > 1e300)
        if self.rng:
            if function == "add" and not isinstance(t.op, ir.Map):
                if isinstance(t.op, ir.Scatter):
                    sizes[1] = args[1]
                size = step(t.op, t, sizes, FLOAT64)
            elif isinstance(t.op, ir.CustomCall):
                size = size + np.mean(size[finite]) if finite.any() else size
            if function in (*ARITHMETIC, "sqrt", "remainder", "fmod", "floor_divide", ""):
                # The terms of a fold are results too, and nothing shows how long those are.
                most = _CHECKED if isinstance(t.op, ir.Map) else _SHORT
                long = _dependents(t, [~_is_short(a, most) for a in args], args, array.shape)
                long |= ~_is_short(array, most)
                size = size * (long | self.native)
            if not self.native:  # the errors of many equal terms add up, and do not cancel
                size = size * max(1, fold_length(t) / 64)
            in_own_dtype = self.native or isinstance(t.op, ir.Cast | ir.CustomCall)
            array = self.perturbed(array, size, t.dtype if in_own_dtype else FLOAT64)
        return Applied(array, unspecified, undefined=broken & ~unspecified)

    def perturbed(self, array: NDArray, size: NDArray, dtype: DType) -> NDArray:
        """With `rng`, off by about what rounding a value of this size to `dtype` would lose."""
        if not self.rng:
            return array
        info = finfo(dtype)
        unit = size * float(info.eps) * (4 if dtype == FLOAT64 else 0.5)
        floor = info.smallest_normal if self.native else info.smallest_subnormal
        unit = np.where(np.isfinite(size) & (size > 0), unit + float(floor), 0)
        return np.where(unit > 0, array + unit * self.rng.standard_normal(array.shape), array)
