"""Runs `apply` and `cast` over arrays, by compiling a loop around each."""

import ctypes
import platform
from functools import cache, partial
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from eggtile.backends.llvm.builder import Builder, Unit, Value, constant, type_of
from eggtile.backends.llvm.elementwise import apply, cast
from eggtile.ir.dtypes import BOOL, INT64, kind
from eggtile.ir.ops import FUNCTIONS
from eggtile.targets import Target, host

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: frozenset


_X86 = "x86_64-unknown-linux-gnu"
_AVX2 = frozenset({"sse4.2", "avx", "avx2", "fma", "f16c"})
MACHINES = {
    "sse4.2": Machine(_X86, "x86-64-v2", frozenset({"sse4.2"})),
    "avx2": Machine(_X86, "x86-64-v3", _AVX2),
    "avx512": Machine(_X86, "x86-64-v4", _AVX2 | {"avx512f", "avx512dq", "avx512bw", "avx512vl"}),
    "aarch64": Machine("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"})),
}
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
HOST = Machine(llvm.get_process_triple(), "", host.FEATURES if _IS_X86 else frozenset({"neon"}))
# The host with neither FMA nor float16 conversions, unless it is an ARM, which always has both.
PLAIN = Machine(HOST.triple, "", frozenset({"sse4.2"} if _IS_X86 else {"neon"}))


class Kernel(NamedTuple):
    """`emit(builder, values)` on operands of these dtypes, so many lanes at a time."""

    emit: object
    dtypes: tuple
    lanes: int


def operand_dtypes(function, dtype):
    return [BOOL, dtype, dtype] if function == "where" else [dtype] * FUNCTIONS[function].arity


def function_kernel(function, dtypes, lanes):
    return Kernel(lambda b, args: apply(b, function, args), tuple(map(np.dtype, dtypes)), lanes)


def cast_kernel(source, dtype, lanes):
    return Kernel(lambda b, args: cast(b, args[0], dtype), (source,), lanes)


def _define(unit, name, kernel):
    """Write `name(count, out, *inputs)`, and give the dtype of `out`."""
    b, lanes, results = Builder(unit), kernel.lanes, []
    as_bytes = type_of(np.dtype("uint8"), lanes)

    def address(pointer, dtype, i):
        return b.assign(f"getelementptr i{8 * dtype.itemsize}, ptr {pointer}, {i}")

    def load(pointer, dtype, i):
        stored = as_bytes if dtype == BOOL else type_of(dtype, lanes)
        ref = b.assign(f"load {stored}, ptr {address(pointer, dtype, i)}, align 1")
        if dtype == BOOL:
            ref = b.assign(f"icmp ne {as_bytes} {ref}, zeroinitializer")
        return Value(ref, dtype, lanes)

    def body(i, _):
        y = kernel.emit(b, [load(f"%in{k}", d, i) for k, d in enumerate(kernel.dtypes)])
        stored = f"{as_bytes} {b.assign(f'zext {y} to {as_bytes}')}" if y.dtype == BOOL else y
        b.line(f"store {stored}, ptr {address('%out', y.dtype, i)}, align 1")
        results.append(y.dtype)
        return []

    b.loop("i", constant(0, INT64), Value("%count", INT64), lanes, body)
    b.line("ret void")
    inputs = "".join(f", ptr %in{k}" for k in range(len(kernel.dtypes)))
    b.define(name, f"void @{name}(i64 %count, ptr %out{inputs}) nounwind")
    return results[0]


@cache
def target_machine(machine):
    features = ",".join(f"+{name}" for name in sorted(machine.features))
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, features, 2, "pic", "small")


def module_of(kernels, machine):
    """A checked module with the functions k0, k1 and so on, and their results' dtypes."""
    family = Target("aarch64" if "neon" in machine.features else "x86")
    unit = Unit(family.replace(features=machine.features & family.features))
    dtypes = [_define(unit, f"k{i}", kernel) for i, kernel in enumerate(kernels)]
    module = llvm.parse_assembly(str(unit))
    module.triple = machine.triple
    module.verify()
    return module, dtypes


def _run(owners, address, kernel, dtype, *arrays):
    count = len(arrays[0])
    padded = -(-count // kernel.lanes) * kernel.lanes
    inputs = [
        np.resize(np.asarray(a, d), padded) for a, d in zip(arrays, kernel.dtypes, strict=True)
    ]
    out = np.empty(padded, dtype)
    pointers = [a.ctypes.data for a in (out, *inputs)]
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(pointers))
    signature(address)(padded, *pointers)
    return out[:count]


def load(kernels, machine=HOST):
    """A function of arrays for each kernel."""
    module, dtypes = module_of(kernels, machine)
    library = llvm.JITLibraryBuilder().add_object_img(target_machine(machine).emit_object(module))
    for i in range(len(kernels)):
        library.export_symbol(f"k{i}")
    jit = llvm.create_lljit_compiler()
    code = library.link(jit, "kernels")
    return [
        partial(_run, (code, jit), code[f"k{i}"], kernel, dtype)
        for i, (kernel, dtype) in enumerate(zip(kernels, dtypes, strict=True))
    ]


def assert_same(got, want, label):
    """The same bits, except that any NaN is as good as another."""
    assert got.dtype == want.dtype, label
    differs = got.view(f"u{got.itemsize}") != want.view(f"u{want.itemsize}")
    if kind(got.dtype) == "f":
        with np.errstate(invalid="ignore"):
            differs &= ~(np.isnan(got) & np.isnan(want))
    assert not differs.any(), (
        label,
        np.flatnonzero(differs)[:4],
        got[differs][:4],
        want[differs][:4],
    )
