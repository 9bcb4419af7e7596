"""Elementwise terms as formulas for z3. Only this module imports it.

An encoding takes a tensor, and gives the formula for any one of its elements. In both encodings an
integer is a bit-vector, and a bool is one of a single bit. `Bits` has IEEE floats, and `Reals` has
real numbers, each with the condition under which it is undefined.

A function that has no formula here, such as `exp`, is *uninterpreted*: nothing is known of it but
that equal operands give equal results. What is proved is then true of it too, but a model may be
none for the real function.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
import z3

from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import BFLOAT16, BOOL, FLOAT64, DType, NDArray, finfo, from_bits, kind
from eggtile.ir.graph import postorder
from eggtile.ir.tensor import Tensor

Formula: TypeAlias = Any

_ORDERS: dict[str, Callable[..., Formula]] = {
    "less": operator.lt, "less_equal": operator.le, "greater": operator.gt,
    "greater_equal": operator.ge,
}  # fmt: skip
_UNSIGNED_ORDERS = {
    "less": z3.ULT,
    "less_equal": z3.ULE,
    "greater": z3.UGT,
    "greater_equal": z3.UGE,
}
_ARITHMETIC: dict[str, Callable[..., Formula]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul,
    "negative": operator.neg, "fma": lambda a, b, c: a * b + c,
}  # fmt: skip
_BITWISE: dict[str, Callable[..., Formula]] = {
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor,
    "invert": operator.invert, "left_shift": operator.lshift,
}  # fmt: skip
_ROUNDED = {
    "add": z3.fpAdd, "subtract": z3.fpSub, "multiply": z3.fpMul, "divide": z3.fpDiv,
    "sqrt": z3.fpSqrt, "fma": z3.fpFMA,
}  # fmt: skip
_TO_WHOLE = {"floor": z3.RTN, "ceil": z3.RTP, "trunc": z3.RTZ, "rint": z3.RNE}


class Inexpressible(Exception):
    pass


class Encoding:
    """What both share. Each has a context of its own, so no answer depends on an earlier one."""

    def __init__(self) -> None:
        self.context = z3.Context()
        self.formulas: dict[Tensor, Formula] = {}
        self.unknowns: dict[Tensor, Formula] = {}  # of the inputs
        self.axioms: list[Formula] = []

    def __call__(self, root: Tensor) -> Formula:
        for t in postorder([root], lambda t: t.args):
            if t not in self.formulas:
                self.formulas[t] = self.term(t, [self.formulas[a] for a in t.args])
        return self.formulas[root]

    def differ(self, left: Tensor, right: Tensor) -> Formula:
        return z3.Not(self(left) == self(right))  # of floats too, this compares bits

    def solve(self, conditions: Sequence[Formula], effort: int) -> dict[Tensor, NDArray] | None:
        """Inputs that meet them, or None if there are none. `effort` counts steps, and not time."""
        solver = z3.Solver(ctx=self.context)
        solver.set(rlimit=effort)
        solver.add(*conditions, *self.axioms)
        answer = solver.check()
        if answer == z3.unknown:
            raise Inexpressible
        if answer == z3.unsat:
            return None
        model = solver.model()
        return {t: _value(model.eval(x, True), t.dtype) for t, x in self.unknowns.items()}

    def term(self, t: Tensor, args: list[Formula]) -> Formula:
        floats = any(kind(x.dtype) == "f" for x in (t, *t.args))
        match t.op:
            case ir.View():  # a broadcast
                return args[0]
            case ir.Map("where"):
                return z3.If(args[0] == 1, args[1], args[2])
            case _ if floats:
                return self.of_floats(t, args)
            case ir.Input():
                return self.unknown(t, self.bit_vector(t.dtype))
            case ir.Scalar(bits):
                return z3.BitVecVal(bits, self.bit_vector(t.dtype))
            case ir.Cast():
                return self.integer_cast(args[0], t.args[0].dtype, t.dtype)
            case ir.Map(function):
                found = _of_integers(function, t.args[0].dtype, args)
                return self.result(t, found, args, self.bit_vector(t.dtype))
        raise Inexpressible

    def of_floats(self, t: Tensor, args: list[Formula]) -> Formula:
        """The formula of a term that has floats for operands, or is one."""
        raise NotImplementedError

    def number(self, x: Tensor | float) -> Formula:
        """A scalar as a guard's `value` has it, or a number that is compared with one."""
        raise NotImplementedError

    def result(self, t: Tensor, found: Formula | None, args: list[Formula], sort: Any) -> Formula:
        if found is None:
            return self.uninterpreted(f"{t.name} {t.args[0].dtype} {t.dtype}", args, sort)
        if z3.is_bool(found):
            return z3.If(found, *(z3.BitVecVal(n, 1, self.context) for n in (1, 0)))
        return found

    def uninterpreted(self, name: str, args: list[Formula], sort: Any) -> Formula:
        return z3.Function(name, *(x.sort() for x in args), sort)(*args)

    def unknown(self, t: Tensor, sort: Any) -> Formula:
        self.unknowns[t] = z3.Const(f"input {len(self.unknowns)}", sort)
        return self.unknowns[t]

    def bit_vector(self, dtype: DType) -> Any:
        return z3.BitVecSort(1 if dtype == BOOL else 8 * dtype.itemsize, self.context)

    def integer_cast(self, x: Formula, source: DType, dtype: DType) -> Formula:
        if dtype == BOOL:
            return z3.If(x == 0, *(z3.BitVecVal(n, 1, self.context) for n in (0, 1)))
        more = 8 * dtype.itemsize - x.size()
        if more <= 0:
            return z3.Extract(8 * dtype.itemsize - 1, 0, x)
        return (z3.SignExt if kind(source) == "i" else z3.ZeroExt)(more, x)


def _of_integers(function: str, dtype: DType, args: list[Formula]) -> Formula | None:
    signed, a, b = kind(dtype) == "i", args[0], args[-1]
    orders = _ORDERS if signed else _UNSIGNED_ORDERS
    zero = z3.BitVecVal(0, a.sort())
    match function:
        case "add" if dtype == BOOL:
            return a | b
        case "fma" if dtype == BOOL:
            return (a & args[1]) | b
        case "equal" | "not_equal":
            return a == b if function == "equal" else a != b
        case "maximum" | "minimum":
            return z3.If(orders["greater" if function == "maximum" else "less"](a, b), a, b)
        case "absolute":
            return z3.If(orders["less"](a, zero), -a, a)
        case "sign":
            return z3.If(orders["less"](a, zero), zero - 1, z3.If(a == 0, zero, zero + 1))
        case "right_shift":
            return a >> b if signed else z3.LShR(a, b)
        case "remainder" | "fmod" if not signed:
            return z3.If(b == 0, zero, z3.URem(a, b))
        case "remainder" | "fmod":
            return z3.If(b == 0, zero, a % b if function == "remainder" else z3.SRem(a, b))
        case "floor_divide" if not signed:
            return z3.If(b == 0, zero, z3.UDiv(a, b))
        case "floor_divide":
            truncated_up = z3.And(z3.SRem(a, b) != 0, (a < 0) != (b < 0))
            return z3.If(b == 0, zero, z3.If(truncated_up, a / b - 1, a / b))
    known = (_ARITHMETIC | _BITWISE | orders).get(function)
    return known(*args) if known else None


class Bits(Encoding):
    """All NaNs are one. Its sign, and that of an extremum of two zeros, may be either."""

    def sort(self, dtype: DType) -> Any:
        if kind(dtype) != "f":
            return self.bit_vector(dtype)
        return z3.FPSort(int(finfo(dtype).nexp), int(finfo(dtype).nmant) + 1, self.context)

    def number(self, x: Tensor | float) -> Formula:
        if isinstance(x, Tensor):
            return self.cast(self(x), x.dtype, FLOAT64)
        return self.scalar(int(np.float64(x).view("i8")), FLOAT64)

    def scalar(self, bits: int, dtype: DType) -> Formula:
        pattern = z3.BitVecVal(bits, self.bit_vector(dtype))
        return z3.fpBVToFP(pattern, self.sort(dtype), self.context)

    def of_floats(self, t: Tensor, args: list[Formula]) -> Formula:
        sort = self.sort(t.dtype)
        match t.op:
            case ir.Input():
                return z3.fpBVToFP(self.unknown(t, self.bit_vector(t.dtype)), sort, self.context)
            case ir.Scalar(bits):
                return self.scalar(bits, t.dtype)
            case ir.Cast():
                return self.result(t, self.cast(args[0], t.args[0].dtype, t.dtype), args, sort)
            case ir.Map(function):
                return self.result(t, self.function(function, args), args, sort)
        raise Inexpressible

    def cast(self, x: Formula, source: DType, dtype: DType) -> Formula | None:
        context, sort = self.context, self.sort(dtype)
        if dtype == BOOL:
            return z3.Not(z3.fpIsZero(x, context))
        if kind(dtype) != "f":  # out of range, z3 too lets it be anything
            convert = z3.fpToSBV if kind(dtype) == "i" else z3.fpToUBV
            return convert(z3.RTZ(context), x, sort, context)
        if dtype == BFLOAT16 and source.itemsize > 2 and source.name != "float32":
            return None  # it may be rounded twice
        convert = {"f": z3.fpFPToFP, "i": z3.fpSignedToFP}.get(kind(source), z3.fpUnsignedToFP)
        return convert(z3.RNE(context), x, sort, context)

    def function(self, name: str, args: list[Formula]) -> Formula | None:
        context, a, b = self.context, args[0], args[-1]
        is_nan = functools.partial(z3.fpIsNaN, ctx=context)
        zero, size = z3.fpPlusZero(a.sort()), z3.fpAbs(a, context)
        negative = z3.If(is_nan(b), z3.Bool("NaN's sign", context), z3.fpIsNegative(b, context))
        match name:
            case _ if name in _ROUNDED:
                return _ROUNDED[name](z3.RNE(context), *args, context)
            case _ if name in _TO_WHOLE:
                return z3.fpRoundToIntegral(_TO_WHOLE[name](context), a, context)
            case _ if name in _ORDERS:
                return _ORDERS[name](a, b)
            case "equal" | "not_equal":
                return (z3.fpEQ if name == "equal" else z3.fpNEQ)(a, b, context)
            case "maximum" | "minimum" | "fmax" | "fmin":
                tie = z3.If(z3.Bool(f"{name} of zeros", context), zero, z3.fpNeg(zero, context))
                first = a > b if "max" in name else a < b
                first = z3.Or(first, is_nan(b if name.startswith("f") else a))
                return z3.If(
                    z3.And(z3.fpEQ(a, b, context), z3.Not(a == b)), tie, z3.If(first, a, b)
                )
            case "negative":
                return z3.fpNeg(a, context)
            case "absolute":
                return size
            case "copysign":
                return z3.If(negative, z3.fpNeg(size, context), size)
            case "sign":
                one, less = (z3.FPVal(n, None, a.sort(), context) for n in (1, -1))
                return z3.If(is_nan(a), a, z3.If(a > zero, one, z3.If(a < zero, less, zero)))
            case "signbit":
                return negative
            case "isnan":
                return is_nan(a)
            case "isinf":
                return z3.fpIsInf(a, context)
            case "isfinite":
                return z3.Not(z3.Or(is_nan(a), z3.fpIsInf(a, context)))
        return None


class Reals(Encoding):
    def __init__(self) -> None:
        super().__init__()
        self.undefined: dict[Tensor, Formula] = {}

    def differ(self, left: Tensor, right: Tensor) -> Formula:
        unequal = super().differ(left, right)
        a, b = self.undefined[left], self.undefined[right]
        return z3.Or(a != b, z3.And(z3.Not(a), unequal))

    def number(self, x: Tensor | float) -> Formula:
        if not isinstance(x, Tensor):
            return z3.RealVal(Fraction(x), self.context)
        if kind(x.dtype) != "f":
            raise Inexpressible
        return self(x)

    def term(self, t: Tensor, args: list[Formula]) -> Formula:
        causes = [self.undefined[a] for a in t.args]
        if t.op == ir.Map("where"):
            causes = [causes[0], z3.If(args[0] == 1, causes[1], causes[2])]
        self.undefined[t] = z3.Or(*causes, z3.BoolVal(False, self.context))
        return super().term(t, args)

    def of_floats(self, t: Tensor, args: list[Formula]) -> Formula:
        real = z3.RealSort(self.context)
        match t.op:
            case ir.Input():
                return self.unknown(t, real)
            case ir.Scalar(bits) if np.isfinite(x := float(from_bits(bits, t.dtype))):
                return self.number(x)
            case ir.Cast() if kind(t.dtype) == kind(t.args[0].dtype):
                return args[0]
            case ir.Cast() if t.args[0].dtype == BOOL:
                return z3.If(args[0] == 1, self.number(1), self.number(0))
            case ir.Map(function):
                sort = self.bit_vector(BOOL) if t.dtype == BOOL else real
                return self.result(t, self.function(t, function, args), args, sort)
        raise Inexpressible

    def function(self, t: Tensor, name: str, args: list[Formula]) -> Formula | None:
        a, b = args[0], args[-1]

        def unless(condition: Formula) -> None:
            self.undefined[t] = z3.Or(self.undefined[t], condition)

        match name:
            case _ if known := (_ARITHMETIC | _ORDERS).get(name):
                return known(*args)
            case "equal" | "not_equal":
                return a == b if name == "equal" else a != b
            case "maximum" | "minimum":
                return z3.If(a > b if name == "maximum" else a < b, a, b)
            case "absolute":
                return z3.If(a < 0, -a, a)
            case "sign":
                return z3.If(a < 0, self.number(-1), z3.If(a > 0, self.number(1), a))
            case "divide":
                unless(b == 0)
                return a / b
            case "sqrt":
                unless(a < 0)
                root = z3.FreshReal("root", self.context)
                self.axioms.append(z3.Implies(a >= 0, z3.And(root >= 0, root * root == a)))
                return root
            case "signbit" | "copysign" | "arctan2":  # they tell -0.0 from 0.0, as no real does
                raise Inexpressible
        unless(self.uninterpreted(f"{name} is undefined", args, z3.BoolSort(self.context)))
        return None


def _value(x: Formula, dtype: DType) -> NDArray:
    if z3.is_bv(x):
        return np.array(x.as_long(), f"u{dtype.itemsize}").view(dtype)
    fraction = (x.approx(30) if z3.is_algebraic_value(x) else x).as_fraction()
    return np.array(float(max(-(2**1000), min(fraction, 2**1000)))).astype(dtype)


def compared(head: str, a: Formula, b: Formula) -> Formula:
    """A guard's comparison of two numbers."""
    order = {"<": a < b, "<=": a <= b, ">": a > b, ">=": a >= b}
    equal = z3.And(a <= b, a >= b)  # which 0.0 and -0.0 are
    return (order | {"=": equal, "!=": z3.Not(equal)})[head]


def extremum(head: str, a: Formula, b: Formula) -> Formula:
    return z3.If(a > b if head == "max" else a < b, a, b)


def is_finite(x: Formula) -> Formula:
    if not z3.is_fp(x):
        return z3.BoolVal(True, x.ctx)
    return z3.Not(z3.Or(z3.fpIsNaN(x, x.ctx), z3.fpIsInf(x, x.ctx)))
