"""Loads and stores of some lanes of a vector."""

from eggtile.backends.llvm.builder import Builder, Value, suffix, type_of
from eggtile.ir.dtypes import BOOL, FLOAT32, DType

_MANY = 16  # lanes


def first_lanes(count: int, width: int) -> Value:
    bits = ", ".join("i1 true" if lane < count else "i1 false" for lane in range(width))
    return Value(f"<{bits}>", BOOL, width)


def masked_load(b: Builder, pointer: str, dtype: DType, mask: Value) -> Value:
    """The other lanes hold 0."""
    width = mask.lanes
    kind, name = type_of(dtype, width), f"masked.load.{suffix(dtype, width)}.p0"
    b.unit.globals[name] = f"declare {kind} @llvm.{name}(ptr, {mask.type}, {kind})"

    def call(pointer: str, mask: object) -> str:
        return f"call {kind} @llvm.{name}(ptr align 1 {pointer}, {mask}, {kind} zeroinitializer)"

    if not _is_bulky(b, dtype, width):
        x = b.value(call(pointer, mask), dtype, width, "x")
        return fenced(b, x) if "avx512f" in b.unit.target.features else x
    helper = Builder(b.unit)
    helper.line(f"ret {helper.value(call('%at', _unpacked(helper, mask)), dtype, width, 'x')}")
    helper.define(f"own.{name}", f"internal {kind} @{name}(ptr %at, i{width} %bits) nounwind")
    return b.value(f"call {kind} @{name}(ptr {pointer}, {_packed(b, mask)})", dtype, width, "x")


def fenced(b: Builder, x: Value) -> Value:
    """`x`, behind a fence, which is no instruction but keeps LLVM from joining it to a reader.

    LLVM 22 folds a masked load into a reader that has the same mask, and may later take it out
    again as a load of the whole register."""
    if x.lanes * x.dtype.itemsize < FLOAT32.itemsize:  # a fence takes only floats
        padded = b.shuffle(x, None, [*range(x.lanes), *[-1] * x.lanes])
        return b.shuffle(fenced(b, padded), None, range(x.lanes))
    count = x.lanes * x.dtype.itemsize // FLOAT32.itemsize
    floats = b.value(f"bitcast {x} to {type_of(FLOAT32, count)}", FLOAT32, count)
    name = f"llvm.arithmetic.fence.{suffix(FLOAT32, count)}"
    floats = b.call(name, [floats], FLOAT32, count, "fenced")
    return b.value(f"bitcast {floats} to {x.type}", x.dtype, x.lanes, "x")


def masked_store(b: Builder, pointer: str, x: Value, mask: Value) -> str:
    """The instruction, which is left for the caller to place."""
    name, align = f"masked.store.{suffix(x.dtype, x.lanes)}.p0", x.dtype.itemsize
    b.unit.globals[name] = f"declare void @llvm.{name}({x.type}, ptr, {mask.type})"
    if not _is_bulky(b, x.dtype, x.lanes):
        return f"call void @llvm.{name}({x}, ptr align {align} {pointer}, {mask})"
    helper = Builder(b.unit)
    helper.line(
        f"call void @llvm.{name}({x.type} %x, ptr align {align} %at, {_unpacked(helper, mask)})"
    )
    helper.line("ret void")
    parameters = f"{x.type} %x, ptr %at, i{x.lanes} %bits"
    helper.define(f"own.{name}", f"internal void @{name}({parameters}) nounwind")
    return f"call void @{name}({x}, ptr {pointer}, {_packed(b, mask)})"


def _is_bulky(b: Builder, dtype: DType, width: int) -> bool:
    """Whether LLVM writes a branch for each of many lanes. One function then serves all sites."""
    return dtype.itemsize < 4 and width >= _MANY and "avx512bw" not in b.unit.target.features


def _packed(b: Builder, mask: Value) -> str:
    return f"i{mask.lanes} {b.assign(f'bitcast {mask} to i{mask.lanes}', 'bits')}"


def _unpacked(b: Builder, like: Value) -> Value:
    return b.value(f"bitcast i{like.lanes} %bits to {like.type}", BOOL, like.lanes, "mask")
