"""Code for every target stands alone: it calls neither libm nor the compiler's run-time library."""

import struct

import numpy as np
import pytest

from eggtile.ir.dtypes import BY_NAME, FLOAT32, FLOAT64, HALVES, kind
from eggtile.ir.ops import FUNCTIONS
from tests.backends.scalar.elementwise_harness import (
    MACHINES,
    Kernel,
    cast_kernel,
    function_kernel,
    module_of,
    operand_dtypes,
    target_machine,
)

SYMBOL_TABLE = 2


def undefined_symbols(kernels, machine):
    elf = target_machine(machine).emit_object(module_of(kernels, machine)[0])
    [start], [count] = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    sections = [struct.unpack_from("<4xI16xQQI", elf, start + 64 * i) for i in range(count)]
    [(_, offset, size, link)] = [s for s in sections if s[0] == SYMBOL_TABLE]
    names = elf[sections[link][1] :]
    symbols = struct.iter_unpack("<I2xH16x", elf[offset : offset + size])
    return [names[at : names.index(0, at)].decode() for at, home in symbols if at and not home]


def test_a_library_call_is_noticed():
    kernel = Kernel(lambda b, xs: b.call("llvm.exp.f32", xs, FLOAT32, 1, "exp"), (FLOAT32,), 1)
    assert undefined_symbols([kernel], MACHINES["avx2"]) == ["expf"]


@pytest.mark.parametrize(
    ("target", "lanes"),
    [("sse4.2", 1), ("sse4.2", 4), ("avx2", 4), ("avx512", 8), ("aarch64", 1), ("aarch64", 2)],
)
def test_no_undefined_symbols(target, lanes):
    dtypes = [FLOAT32, FLOAT64, np.dtype("int8"), np.dtype("uint64")]
    kernels = [
        function_kernel(f.name, operand_dtypes(f.name, dtype), lanes)
        for f in FUNCTIONS.values()
        for dtype in dtypes
        if kind(dtype) in f.kinds
    ]
    ends = [*HALVES, FLOAT32, FLOAT64, BY_NAME["int8"], BY_NAME["uint32"], BY_NAME["uint64"]]
    kernels += [cast_kernel(source, dtype, lanes) for source in ends for dtype in ends]
    assert undefined_symbols(kernels, MACHINES[target]) == []
