"""Trying a dot instruction before any program relies on it.

`try_out` takes an instruction and a target. It compiles one call of the intrinsic, and where this
CPU can, runs that on extreme and random operands and compares it with the stated meaning. LLVM ends
its process over an intrinsic that it cannot select, so all that happens in a second Python.
"""

import ctypes
import os
import pickle
import subprocess
import sys
from functools import cache

import numpy as np

from eggtile.backends.llvm import dots, machine
from eggtile.backends.llvm.builder import Builder, Unit, type_of
from eggtile.errors import Error, InvalidValue, located
from eggtile.ir.dtypes import BY_NAME, DType, NDArray, kind
from eggtile.targets import Target
from eggtile.targets.dots import DotInstruction
from eggtile.targets.target import obstacle

_SAMPLES = 256
_SECONDS = 120


@cache
def try_out(dot: DotInstruction, target: Target) -> None:
    """It raises for an instruction that does not compile, or does not do what its entry says."""
    code = "from eggtile.backends.llvm.trial import serve; serve()"
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", code],
            input=pickle.dumps((dot, target)),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            capture_output=True,
            timeout=_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Error(located(f"cannot try the dot instruction {dot.name}: {error}")) from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        cause = done.stdout.decode() or (
            f"LLVM cannot use {dot.intrinsic} ({said or f'status {done.returncode}'}). "
            "Check its name, and the features that it needs."
        )
        raise InvalidValue(located(f"the dot instruction {dot.name} of {target.name}: {cause}"))


def serve() -> None:
    if cause := fault(*pickle.load(sys.stdin.buffer)):
        sys.stdout.write(cause)
        sys.exit(1)


def fault(dot: DotInstruction, target: Target) -> str:
    """Empty, if none is found."""
    text = _one_call(dot, target)
    try:
        code = machine.compile_ir(text, target)
    except Error:
        declared = next(line for line in text.splitlines() if line.startswith("declare"))
        return f"its entry implies `{declared}`, and LLVM's intrinsic has another signature"
    if dot.intrinsic and dot.intrinsic.encode() in code:  # as the name of a function to link
        return f"LLVM has no intrinsic {dot.intrinsic}"
    if obstacle(target):
        return ""
    loaded = machine.load(code, ["once"])
    once = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(loaded["once"])
    rng = np.random.default_rng(0)
    for _ in range(_SAMPLES):
        c, a, b = (_sample(rng, dtype, dot.vector_bytes) for dtype in _dtypes(dot))
        found, wanted = c.copy(), meant(dot, c, a, b)
        once(found.ctypes.data, a.ctypes.data, b.ctypes.data)
        if not np.array_equal(found, wanted):
            return (
                f"it does not compute {dot.meaning}\n  a = {a.tolist()}\n  b = {b.tolist()}\n"
                f"  c = {c.tolist()} becomes {found.tolist()}, and not {wanted.tolist()}"
            )
    return ""


def meant(dot: DotInstruction, c: NDArray, a: NDArray, b: NDArray) -> NDArray:
    """The accumulator after the instruction, by its meaning."""
    groups = (x.astype(c.dtype).reshape(-1, dot.group) for x in (a, b))
    total: NDArray = c + np.einsum("jk,jk->j" if dot.rows == 1 else "ik,jk->ij", *groups).ravel()
    return total


def _dtypes(dot: DotInstruction) -> list[DType]:
    return [BY_NAME[name] for name in (dot.accumulator, *dot.operands)]


def _sample(rng: np.random.Generator, dtype: DType, size: int) -> NDArray:
    """Floats are small whole numbers, whose sums no way of rounding changes. Half the integers are
    at the ends of their range, where an instruction that saturates shows it."""
    count = size // dtype.itemsize
    if kind(dtype) == "f":
        return rng.integers(-100, 100, count).astype(dtype)
    ends = np.iinfo(dtype).min, np.iinfo(dtype).max
    anywhere = rng.integers(*ends, count, endpoint=True)
    return np.where(rng.random(count) < 0.5, rng.choice(ends, count), anywhere).astype(dtype)


def _one_call(dot: DotInstruction, target: Target) -> str:
    b, operands = Builder(Unit(target)), []
    for name, dtype in zip("cab", _dtypes(dot), strict=True):
        lanes = dot.vector_bytes // dtype.itemsize
        operands.append(
            b.value(f"load {type_of(dtype, lanes)}, ptr %{name}, align 1", dtype, lanes)
        )
    b.line(f"store {dots.apply(b, dot, *operands)}, ptr %c, align 1")
    b.line("ret void")
    b.define("once", "void @once(ptr %c, ptr %a, ptr %b) nounwind")
    return str(b.unit)
