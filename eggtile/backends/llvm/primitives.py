"""The primitives of `scalar.arithmetic`, each as one LLVM instruction or a few."""

from eggtile.backends.llvm.builder import Builder, Value, constant, suffix, type_of
from eggtile.backends.llvm.masks import fenced
from eggtile.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, DType, kind
from eggtile.targets import instructions

# Spellings for floats, for signed integers, and for unsigned integers and bools: the `_COLUMN`s.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "", ""),
    "quotient": ("", "sdiv", "udiv"),
    "bitwise_and": ("", "and", "and"),
    "bitwise_or": ("", "or", "or"),
    "bitwise_xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
}
_COMPARISONS = {
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "greater": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    "greater_equal": ("fcmp oge", "icmp sge", "icmp uge"),
}
_INTRINSICS = {
    "maximum": ("maximum", "smax", "umax"),
    "minimum": ("minimum", "smin", "umin"),
    "at_least": ("maximum", "", ""),
    "at_most": ("minimum", "", ""),
    "absolute": ("fabs", "", ""),
    **{name: (name, "", "") for name in ("sqrt", "copysign", "fma")},
    **{name: (name, "", "") for name in ("floor", "ceil", "trunc", "rint")},
}
_COLUMN = {"f": 0, "i": 1, "u": 2, "b": 2}


def is_literal(x: Value) -> bool:
    return not x.ref.startswith("%")


def emit(b: Builder, name: str, *args: Value) -> Value:
    x = args[-1]
    dtype, lanes, column = x.dtype, x.lanes, _COLUMN[kind(x.dtype)]
    is_float = kind(dtype) == "f"
    if name in _BINARY:
        return b.value(f"{_BINARY[name][column]} {args[0]}, {x.ref}", dtype, lanes, name)
    if name in _COMPARISONS:
        return b.value(f"{_COMPARISONS[name][column]} {args[0]}, {x.ref}", BOOL, lanes, name)
    match name:
        case "where":
            return b.value(f"select {args[0]}, {args[1]}, {x}", dtype, lanes, name)
        case "isnan":
            return b.value(f"fcmp uno {x}, {x.ref}", BOOL, lanes, name)
        case "invert":
            return emit(b, "bitwise_xor", x, constant(-1, dtype, lanes))
        case "negative" if is_float:
            return b.value(f"fneg {x}", dtype, lanes, name)
        case "negative":
            return emit(b, "subtract", constant(0, dtype, lanes), x)
        case "absolute" if not is_float:
            operands = [x, constant(False, BOOL)]  # the least value is not poison
            intrinsic = f"llvm.abs.{suffix(dtype, lanes)}"
            return x if dtype.kind == "u" else b.call(intrinsic, operands, dtype, lanes, name)
        case "fma" if not (is_float and instructions.has_fma(b.unit.target)):
            return emit(b, "add", emit(b, "multiply", args[0], args[1]), x)
        case "multiply_high":
            wide = [b.assign(f"zext {a} to i128") for a in args]
            product = b.assign(f"mul i128 {wide[0]}, {wide[1]}")
            return b.value(f"trunc i128 {b.assign(f'lshr i128 {product}, 64')} to i64", dtype)
        case "maximum" | "minimum" | "at_least" | "at_most" if (
            is_float and not instructions.has_ieee_extrema(b.unit.target)
        ):
            return _extremum(b, name, *args)
    intrinsic = f"llvm.{_INTRINSICS[name][column]}.{suffix(dtype, lanes)}"
    return b.call(intrinsic, args, dtype, lanes, name)


def _extremum(b: Builder, name: str, x: Value, y: Value) -> Value:
    """x86's own instruction keeps a NaN in `x` only. The test of `y` does not wait for `x`,
    which may be an accumulator, and folds away if `y` is a literal."""
    clamps = name in ("at_least", "at_most")
    if is_literal(x) and not clamps:
        x, y = y, x
    beats = emit(b, "greater" if name in ("maximum", "at_least") else "less", y, x)
    result = emit(b, "where", beats, y, x)
    return result if clamps else emit(b, "where", emit(b, "isnan", y), y, result)


def quotient_by_floats(b: Builder, x: Value, y: Value) -> Value:
    """Vector units divide only floats. One with room to spare truncates to the right integer."""
    carrier = FLOAT64 if x.dtype.itemsize == 4 else FLOAT32
    q = emit(b, "divide", convert(b, x, carrier), convert(b, y, carrier))
    return convert(b, convert(b, q, x.dtype if x.dtype.itemsize == 4 else INT32), x.dtype)


def view(b: Builder, x: Value, dtype: DType) -> Value:
    target = type_of(dtype, x.lanes)
    if target == x.type:
        return x._replace(dtype=dtype)
    return b.value(f"bitcast {x} to {target}", dtype, x.lanes, "bits")


def convert(b: Builder, x: Value, dtype: DType) -> Value:
    lanes, target = x.lanes, type_of(dtype, x.lanes)
    half = "half" if lanes == 1 else f"<{lanes} x half>"
    if x.dtype == FLOAT16:
        text = f"fpext {half} {b.assign(f'bitcast {x} to {half}')} to {target}"
    elif dtype == FLOAT16:
        text = f"bitcast {half} {b.assign(f'fptrunc {x} to {half}')} to {target}"
    elif target == x.type:
        return x._replace(dtype=dtype)
    else:
        widens = x.dtype == BOOL or x.dtype.itemsize < dtype.itemsize
        match x.dtype.kind, dtype.kind:
            case "f", "f":
                text = f"{'fpext' if widens else 'fptrunc'} {x} to {target}"
            case "f", "i" if instructions.saturates(b.unit.target):
                name = f"llvm.fptosi.sat.{suffix(dtype, lanes)}.{suffix(x.dtype, lanes)}"
                return b.call(name, [x], dtype, lanes, dtype.name)
            case "f", sign:  # which is poison out of range, until it is frozen
                whole = b.assign(f"{'fptosi' if sign == 'i' else 'fptoui'} {x} to {target}")
                text = f"freeze {target} {whole}"
            case sign, "f":
                text = f"{'sitofp' if sign == 'i' else 'uitofp'} {x} to {target}"
            case sign, _:
                extend = "sext" if sign == "i" else "zext"
                text = f"{extend if widens else 'trunc'} {x} to {target}"
                if sign == "i" and x.dtype.itemsize < 4 and dtype.itemsize == 8 and lanes >= 8:
                    # If x was cut from an int32 and half of this goes unused, LLVM 22 aborts.
                    return fenced(b, b.value(text, dtype, lanes, dtype.name))
    return b.value(text, dtype, lanes, dtype.name)
