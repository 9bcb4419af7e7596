"""Products of narrow integers on one thread, beside float32 and the dot instruction's peak.

python -m bench.dots [--target NAME]
"""

import argparse
import ctypes
import re
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import eggtile as et
from eggtile.backends.llvm import dots, machine
from eggtile.backends.llvm.builder import Builder, Unit, Value, constant, type_of
from eggtile.backends.llvm.indices import integer
from eggtile.ir.dtypes import BY_NAME
from eggtile.targets.dots import DotInstruction
from eggtile.targets.instructions import dot_instructions

DEPTH = COLUMNS = 768
CASES = [  # rows, the factors' dtypes, and whether the right one is a constant
    (512, "uint8", "int8", True),
    (512, "int8", "int8", True),
    (512, "int8", "int8", False),
    (512, "int16", "int16", True),
    (1, "int8", "int8", True),
    (1, "int8", "int8", False),
]
Call = Callable[[], object]

_CALLS = 100
_TRIPS = 50_000
_BLOCK = 4, 3  # accumulators: enough to hide the latency, and few enough for 16 registers


def best(*calls: Call) -> np.ndarray:
    """For each, in seconds of this thread. They take turns, so that all meet the same clock."""

    def once(call: Call) -> float:
        call()  # to fill the caches
        start = time.thread_time()
        call()
        return time.thread_time() - start

    return np.min([[*map(once, calls)] for _ in range(_CALLS)], 0)


def bare_loop(dot: DotInstruction, target: et.Target) -> tuple[Call, int]:
    """A loop of little but the instruction, and how many multiplications it makes."""
    b, (rows, columns) = Builder(Unit(target)), _BLOCK

    def loads(name: str, count: int) -> list[Value]:
        dtype, lanes = BY_NAME[name], dot.vector_bytes // dot.itemsize
        text = f"load volatile {type_of(dtype, lanes)}, ptr %zeros, align 1"
        return [b.value(text, dtype, lanes) for _ in range(count)]

    def step(_: Value, totals: list[Value]) -> list[Value]:
        pairs = [(x, y) for x in loads(dot.operands[0], rows) for y in right]
        return [dots.apply(b, dot, total, *pair) for total, pair in zip(totals, pairs, strict=True)]

    right, zero = loads(dot.operands[1], columns), constant(0, BY_NAME[dot.accumulator], dot.lanes)
    for total in b.loop("k", integer(0), integer(_TRIPS), 1, step, [zero] * (rows * columns)):
        b.line(f"store volatile {total}, ptr %zeros, align 1")
    b.line("ret void")
    b.define("spin", "void @spin(ptr %zeros) nounwind")
    code, zeros = machine.load(machine.compile_ir(str(b.unit), target), ["spin"]), np.zeros(16)

    def spin() -> None:
        aligned = zeros.ctypes.data + -zeros.ctypes.data % 64
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code["spin"])(aligned)

    return spin, _TRIPS * rows * columns * dot.lanes * dot.group


def product(a: np.ndarray, b: np.ndarray, is_constant: bool, target: et.Target) -> tuple[Call, str]:
    """A call of it, and its tile program."""
    dtype = np.result_type(a.dtype, "int32") if a.dtype.kind != "f" else a.dtype
    inputs = {"a": a} if is_constant else {"a": a, "b": b}
    given = {"b": b} | {name: et.tensor(name, x.shape, x.dtype) for name, x in inputs.items()}
    program = et.optimize(given["a"].astype(dtype) @ given["b"].astype(dtype), target, threads=1)
    np.testing.assert_array_equal(program(inputs), a.astype("float64") @ b.astype("float64"))
    return partial(program, inputs), program.source("tiles")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="host", metavar="NAME", help="one that runs here")
    target, random = et.Target(parser.parse_args().target), np.random.default_rng(0)
    print("| Rows | Factors | Right factor | By | µs | float32, µs | Of peak |")
    print("| ---: | --- | --- | --- | ---: | ---: | ---: |")
    for rows, left, right, is_constant in CASES:
        a, b = (random.integers(0, 100, shape) for shape in [(rows, DEPTH), (DEPTH, COLUMNS)])
        b = b * (200 if right == "int16" else 1) - 50  # so that no narrower dtype holds it
        narrow, tiles = product(a.astype(left), b.astype(right), is_constant, target)
        wide, _ = product((a % 9).astype("float32"), (b % 9).astype("float32"), is_constant, target)
        if used := re.search(r"by (\S+) instructions", tiles):
            name, (spin, count) = used[1], bare_loop(dot_instructions(target)[used[1]], target)
            seconds, floats, spun = best(narrow, wide, spin)
            share = f"{rows * DEPTH * COLUMNS / seconds / (count / spun):.0%}"
        else:
            name, share, (seconds, floats) = "plain code", "", best(narrow, wide)
        kind = "constant" if is_constant else "input"
        times = f"{seconds * 1e6:.0f} | {floats * 1e6:.0f}"
        print(f"| {rows} | {left}, {right} | {kind} | `{name}` | {times} | {share} |")


if __name__ == "__main__":
    main()
