"""A compiled program as two built-in functions, which `entry.ll` runs from a table made here."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_int64, c_void_p, py_object
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from eggtile.backends.executable import Executable
from eggtile.backends.llvm import machine
from eggtile.errors import OutOfMemory, Unsupported, located
from eggtile.ir.dtypes import NDArray
from eggtile.ir.signature import Check
from eggtile.ir.sized import all_fixed
from eggtile.ir.strides import Strided
from eggtile.process import interrupts
from eggtile.runtime import memory, native
from eggtile.runtime.compiled import Compiled, Spec, fail, nbytes
from eggtile.targets.target import obstacle

_DENSE, _ALIGNED, _WRITABLE = 0x001, 0x100, 0x400  # among an ndarray's flags


class Entry(NamedTuple):
    """Each returns a tuple of the results, or NotImplemented unless every argument is exactly an
    ndarray of the right dtype, shape and strides, and aligned if it is written to.

    A donated result is its input itself, and `call_into` is not for a program that has one, or
    that has a strided input.
    """

    call: Callable[..., Any]  # (*inputs)
    call_into: Callable[..., Any]  # (*inputs, *results), which are writable and overlap nothing


class _Slot(ctypes.Structure):
    _fields_ = (
        ("dtype", py_object),
        ("rank", c_int64),
        ("extents", POINTER(c_int64)),
        ("bytes", c_int64),
        ("allocate", py_object),
        ("flags", c_int64),
        ("donor", c_int64),
        ("strides", POINTER(c_int64)),
        ("shift", c_int64),
    )


class _Table(ctypes.Structure):
    _fields_ = (
        ("run", c_void_p),
        ("slots", POINTER(_Slot)),
        ("inputs", c_int64),
        ("results", c_int64),
        ("checks", c_int64),
        ("weights", c_int64),
        ("weight_addresses", POINTER(c_void_p)),
        ("arenas", py_object),
        ("pop_arena", py_object),
        ("allocate_arena", py_object),
        ("fail", py_object),
        ("ndarray", py_object),
        ("not_implemented", py_object),
        ("brief", c_int64),
        ("held", c_void_p),
        ("loops", c_int64),
    )


_new_function = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def load(compiled: Compiled) -> machine.LinkedObject:
    return machine.load(compiled.executable.code, ["eggtile_run"])


def link(
    compiled: Compiled,
    weights: Sequence[NDArray],
    checks: Sequence[Check],
    loaded: Callable[[], machine.LinkedObject],
    arenas: list[NDArray],
) -> Entry:
    """Load the code. If this machine cannot run it, the functions say so when they are called.

    Entries for other sizes may share the code that `loaded` gives, and the idle `arenas`.
    """
    results = compiled.outputs[: len(compiled.outputs) - len(checks)]
    arena_bytes: Any = compiled.executable.arena_bytes
    if reason := obstacle(compiled.target):
        message = f'cannot run code for {compiled.target.name}: {reason}. Compile it for "host".'
        return _refusal(Unsupported, message)
    if shortage := memory.shortage(arena_bytes + sum(map(nbytes, results))):
        return _refusal(OutOfMemory, shortage)

    native.apply_thread_limit()
    code = loaded()
    donors, strided = dict(compiled.donated), compiled.strided
    slots = [_slot(x, strided.get(i), i in donors.values()) for i, x in enumerate(compiled.inputs)]
    for n, spec in enumerate(results):
        donor = donors.get(n, -1)
        slots.append(_slot(spec, strided.get(donor), True, donor))
    table = _Table(
        run=code["eggtile_run"],
        slots=(_Slot * len(slots))(*slots),
        inputs=len(compiled.inputs),
        results=len(results),
        checks=len(checks),
        weights=len(weights),
        weight_addresses=(c_void_p * len(weights))(*(w.ctypes.data for w in weights)),
        arenas=arenas,
        pop_arena=arenas.pop,
        allocate_arena=partial(memory.aligned, (arena_bytes,), np.dtype("uint8")),
        fail=partial(fail, checks),
        ndarray=np.ndarray,
        not_implemented=NotImplemented,
        held=id(interrupts.HELD) if donors else None,
        loops=isinstance(compiled.executable, Executable) and compiled.executable.asks,
    )
    # The functions own all that the table points to, so they may outlive their Program.
    owner = (ctypes.addressof(table), table, slots, code, tuple(weights))
    runtime = native.library()
    return Entry(*(_new_function(runtime[f"eggtile_{f}"], owner, None) for f in Entry._fields))


def _slot(spec: Spec, strided: Strided | None, written: bool, donor: int = -1) -> _Slot:
    shape = all_fixed(spec.shape)
    rank, allocate = len(shape), memory.allocator(shape, spec.dtype)
    flags = (_ALIGNED | _WRITABLE if written else 0) | (0 if strided else _DENSE)
    slot = _Slot(spec.dtype, rank, (c_int64 * rank)(*shape), nbytes(spec), allocate, flags, donor)
    if strided:
        slot.strides = (c_int64 * rank)(*(s * spec.dtype.itemsize for s in strided.strides))
        slot.shift = -strided.origin * spec.dtype.itemsize
    return slot


def _refusal(kind: type[Exception], message: str) -> Entry:
    def refuse(*arrays: object) -> NoReturn:
        raise kind(located(message))

    return Entry(refuse, refuse)
