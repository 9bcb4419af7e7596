"""`scalar.arithmetic` in CUDA C: each primitive is one statement, defined for every input."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eggtile.backends.cuda.writer import Unit, Value, Writer, c_type
from eggtile.backends.scalar.arithmetic import Num
from eggtile.ir.dtypes import BOOL, FLOAT32, FLOAT64, HALVES, DType, kind

_COMPARISONS = {
    "equal": "{0} == {1}", "not_equal": "{0} != {1}", "less": "{0} < {1}",
    "less_equal": "{0} <= {1}", "greater": "{0} > {1}", "greater_equal": "{0} >= {1}",
    "isnan": "{0} != {0}",
}  # fmt: skip
_ANY = {
    "bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "bitwise_xor": "{0} ^ {1}",
    "where": "{0} ? {1} : {2}", **_COMPARISONS,
}  # fmt: skip
# {u} is a cast to an unsigned type that is not promoted, where overflow wraps.
_INTEGER = {
    "add": "{u}{0} + {u}{1}",
    "subtract": "{u}{0} - {u}{1}",
    "multiply": "{u}{0} * {u}{1}",
    "fma": "{u}{0} * {u}{1} + {u}{2}",
    "negative": "0u - {u}{0}",
    "absolute": "{0} < 0 ? 0u - {u}{0} : {u}{0}",
    "invert": "~{0}",
    "maximum": "{0} > {1} ? {0} : {1}",
    "minimum": "{0} < {1} ? {0} : {1}",
    "quotient": "{0} / {1}",
    "multiply_high": "__umul64hi({0}, {1})",
    "shift_left": "{u}{0} << {1}",
    "shift_right": "{0} >> {1}",
}
# The compiler never contracts or approximates the functions that name their rounding. Sums need
# them too: a division by 2 becomes a plain product, which a plain sum would absorb.
_FLOAT32 = {
    "add": "__fadd_rn({0}, {1})",
    "subtract": "__fsub_rn({0}, {1})",
    "negative": "-({0})",
    "multiply": "__fmul_rn({0}, {1})",
    "divide": "__fdiv_rn({0}, {1})",
    "sqrt": "__fsqrt_rn({0})",
    "fma": "__fmaf_rn({0}, {1}, {2})",
    "absolute": "fabsf({0})",
    "copysign": "copysignf({0}, {1})",
    **{name: name + "f({0})" for name in ("floor", "ceil", "trunc", "rint")},
    **dict.fromkeys(("maximum", "at_least"), "max_nan({0}, {1})"),
    **dict.fromkeys(("minimum", "at_most"), "min_nan({0}, {1})"),
    # These are the GPU's alone.
    "exp2_approx": "exp2_approx({0})",
    "reciprocal_approx": "reciprocal_approx({0})",
    "saturate": "__saturatef({0})",  # clamped to [0, 1], with 0 for NaN
}
_FLOAT64 = {
    "add": "__dadd_rn({0}, {1})",
    "subtract": "__dsub_rn({0}, {1})",
    "negative": "-({0})",
    "multiply": "__dmul_rn({0}, {1})",
    "divide": "__ddiv_rn({0}, {1})",
    "sqrt": "__dsqrt_rn({0})",
    "fma": "__fma_rn({0}, {1}, {2})",
    "absolute": "fabs({0})",
    "copysign": "copysign({0}, {1})",
    **{name: name + "({0})" for name in ("floor", "ceil", "trunc", "rint")},
    "maximum": "{1} > {0} || {1} != {1} ? {1} : {0}",
    "minimum": "{1} < {0} || {1} != {1} ? {1} : {0}",
    "at_least": "{1} > {0} ? {1} : {0}",
    "at_most": "{1} < {0} ? {1} : {0}",
}
_SPELLINGS = {BOOL: {"invert": "!{0}"}, FLOAT32: _FLOAT32, FLOAT64: _FLOAT64}

# C leaves a float that an integer cannot hold undefined. These saturate.
_TRUNCATIONS = {
    ("float", "i32"): "__float2int_rz", ("float", "i64"): "__float2ll_rz",
    ("double", "i32"): "__double2int_rz", ("double", "i64"): "__double2ll_rz",
}  # fmt: skip
_TO_BITS = {FLOAT32: "__float_as_uint", FLOAT64: "__double_as_longlong"}
_FROM_BITS = {FLOAT32: "__uint_as_float", FLOAT64: "__longlong_as_double"}
_SUFFIXES = {"i32": "", "u32": "u", "i64": "ll", "u64": "ull"}


def constant(value: Any, dtype: DType) -> Value:
    """A literal of exactly this type and value. Integers wrap."""
    if dtype == BOOL:
        return Value("true" if value else "false", dtype)
    if kind(dtype) == "f":
        return Value(_float_literal(value, dtype), dtype)
    return Value(_integer_literal(int(value), dtype), dtype)


def _integer_literal(value: int, dtype: DType) -> str:
    name, span = c_type(dtype), 1 << 8 * dtype.itemsize
    least = -span // 2 if dtype.kind == "i" else 0
    value = (value - least) % span + least
    if name not in _SUFFIXES:
        return f"({name}){value}"
    if value == least < 0:  # C negates a positive literal, and this one has no opposite
        return f"({value + 1}{_SUFFIXES[name]} - 1)"
    return (hex(value) if dtype.kind == "u" and value > 0xFFFF else str(value)) + _SUFFIXES[name]


def _float_literal(value: Any, dtype: DType) -> str:
    with np.errstate(all="ignore"):
        x = np.asarray(value).astype(dtype)
    bits = int(x.view(f"u{dtype.itemsize}"))
    if dtype in HALVES:
        return f"({c_type(dtype)}){bits:#06x}"
    if not math.isfinite(x):
        return f"{_FROM_BITS[dtype]}({bits:#x})"
    if dtype == FLOAT64:
        return repr(float(x))
    # A compiler may read a float32 by way of a wider type, and so round twice.
    short = float(np.format_float_scientific(np.float32(x), unique=True))
    return f"{short if np.float32(short) == x else float(x)!r}f"


def unwrap(x: Num) -> Value:
    value: Value = x.handle
    return value


def short_name(dtype: DType) -> str:
    """As it appears in the names of functions."""
    return {FLOAT32: "f32", FLOAT64: "f64"}.get(dtype) or c_type(dtype)


def trace(
    unit: Unit, function: Callable[..., Num], dtypes: Sequence[DType]
) -> tuple[list[Value], str, Value]:
    """The parameters, statements and result of `function` on operands of these dtypes."""
    thread = ThreadArithmetic(Writer(unit))
    parameters = [Value(name, dtype) for name, dtype in zip("xyz", dtypes, strict=False)]
    result = function(*map(thread.wrap, parameters))
    return parameters, thread.w.text(), unwrap(result)


def definition(head: str, name: str, parameters: Sequence[Value], body: str, result: Value) -> str:
    declared = ", ".join(f"{c_type(p.dtype)} {p.text}" for p in parameters)
    signature = f"{head} {c_type(result.dtype)} {name}({declared})"
    return f"{signature} {{\n{body}\n  return {result.text};\n}}"


class ThreadArithmetic:
    """The `Arithmetic` of one GPU thread, which writes to one function."""

    fused = True
    converts_float16 = True

    def __init__(self, w: Writer) -> None:
        self.w = w

    def wrap(self, x: Value) -> Num:
        return Num(self, x.dtype, x)

    def _let(self, dtype: DType, expression: str, hint: str) -> Num:
        return self.wrap(self.w.let(dtype, expression, hint))

    def _assign(self, variables: Sequence[Num], values: Sequence[Num]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.w.line(f"{unwrap(variable).text} = {unwrap(value).text};")

    def constant(self, value: float, dtype: DType) -> Num:
        return self.wrap(constant(value, dtype))

    def primitive(self, name: str, *args: Num) -> Num:
        x, texts = args[-1], [unwrap(a).text for a in args]
        if name == "absolute" and x.dtype.kind == "u":
            return self._let(x.dtype, texts[0], name)
        if name.startswith("shift"):
            # A count may be out of range where the result is not used.
            count = texts[1].rpartition(")")[2].rstrip("ul")
            known = count.isdecimal() and int(count) < x.width
            texts[1] = count if known else f"({texts[1]} & {x.width - 1})"
        spelling = _ANY.get(name) or _SPELLINGS.get(x.dtype, _INTEGER)[name]
        unsigned = "" if c_type(x.dtype) in ("u32", "u64") else f"(u{max(x.width, 32)})"
        dtype = BOOL if name in _COMPARISONS else x.dtype
        return self._let(dtype, spelling.format(*texts, u=unsigned), name)

    def convert(self, x: Num, dtype: DType) -> Num:
        """This also goes between float32 and bfloat16."""
        text, source, target = unwrap(x).text, c_type(x.dtype), c_type(dtype)
        if x.dtype in HALVES:
            expression = f"from_{source}({text})"
        elif dtype in HALVES:
            expression = f"to_{target}({text})"
        elif (source, target) in _TRUNCATIONS:
            expression = f"{_TRUNCATIONS[source, target]}({text})"
        else:
            expression = f"({target}){text}"
        return self._let(dtype, expression, "cast")

    def view(self, x: Num, dtype: DType) -> Num:
        function = _TO_BITS.get(x.dtype) or _FROM_BITS.get(dtype) or c_type(dtype)
        return self._let(dtype, f"{function}({unwrap(x).text})", "bits")

    def rarely(
        self, condition: Num, compute: Callable[[], Sequence[Num]], usual: Sequence[Num]
    ) -> list[Num]:
        results = [self._let(x.dtype, unwrap(x).text, "result") for x in usual]
        with self.w.block(f"if (__builtin_expect({unwrap(condition).text}, 0))"):
            self._assign(results, compute())
        return results

    def repeat(
        self, step: Callable[..., tuple[Num, Sequence[Num]]], state: Sequence[Num]
    ) -> list[Num]:
        variables = [self._let(x.dtype, unwrap(x).text, "state") for x in state]
        with self.w.block("while (true)"):
            # Copies, since a step may hand one variable's value on to another.
            again, results = step(*(self._let(x.dtype, unwrap(x).text, "now") for x in variables))
            self._assign(variables, results)
            self.w.line(f"if (!{unwrap(again).text}) break;")
        return variables

    def outlined(self, function: Callable[..., Num], *args: Num) -> Num:
        unit, dtype = self.w.unit, args[0].dtype
        name = f"{function.__name__.strip('_')}_{short_name(dtype)}"
        if name not in unit.definitions:
            traced = trace(unit, function, [a.dtype for a in args])
            unit.definitions[name] = definition("static __device__ __noinline__", name, *traced)
        return self._let(dtype, f"{name}({', '.join(unwrap(a).text for a in args)})", "slow")

    def lookup(self, name: str, table: Sequence[int], index: Num) -> Num:
        words = [f"{word:#018x}ull," for word in table]
        rows = "".join(f"  {' '.join(words[i : i + 4])}\n" for i in range(0, len(words), 4))
        self.w.unit.definitions[name] = f"static __device__ const u64 {name}[] = {{\n{rows}}};"
        return self._let(np.dtype("uint64"), f"{name}[{unwrap(index).text}]", "word")
