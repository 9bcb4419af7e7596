"""A masked load touches no other lane's memory, whatever LLVM makes of its readers."""

import numpy as np
import pytest

import eggtile as et
from eggtile.backends.llvm import elementwise, machine
from eggtile.backends.llvm.builder import Builder, Unit, Value, constant
from eggtile.backends.llvm.masks import masked_load
from eggtile.ir.dtypes import BOOL


@pytest.mark.parametrize(
    ("dtype", "lanes"), [("float64", 8), ("float32", 16), ("int32", 8), ("int16", 8), ("int8", 2)]
)
def test_a_load_stays_masked_beside_arithmetic_under_the_same_mask(dtype, lanes):
    target, dtype = et.Target("x86-64-v4"), np.dtype(dtype)
    b = Builder(Unit(target))
    mask = b.value(f"bitcast i{lanes} %bits to <{lanes} x i1>", BOOL, lanes)
    zero = constant(0, dtype, lanes)
    shared = Value(b.assign(f"load {zero.type}, ptr %out"), dtype, lanes)
    for row in range(3):
        at = b.assign(f"getelementptr {zero.type}, ptr %in, i64 {row}")
        x = elementwise.apply(b, "fma", [shared, masked_load(b, at, dtype, mask), zero])
        b.line(f"store volatile {elementwise.apply(b, 'where', [mask, x, zero])}, ptr %out")
    b.line("ret void")
    b.define("f", f"void @f(ptr %in, ptr %out, i{lanes} %bits)")
    reads = [
        line for line in machine.assembly(str(b.unit), target).splitlines() if "(%rdi)" in line
    ]
    assert len(reads) == 3
    assert all("{%k" in line for line in reads)


@pytest.mark.parametrize(("dtype", "columns"), [("uint8", 513), ("int16", 70), ("uint8", "n")])
def test_narrow_lanes_are_masked_at_both_ends_of_a_row(dtype, columns):
    def shifted(x):
        return np.roll(x, 1, 1) + np.roll(x, -3, 1) + np.pad(x, ((0, 0), (67, 0)))[:, :-67]

    program = et.optimize(shifted(et.tensor("x", (5, columns), dtype)))
    for n in (68, 129, 700) if columns == "n" else (columns,):
        x = np.random.default_rng(n).integers(0, 80, (5, n)).astype(dtype)
        np.testing.assert_array_equal(program(x=x), shifted(x))
