"""The runtime's own machine code, `pool.ll` and `entry.ll`: compiled once, and loaded once."""

import ctypes
import os
import signal
import time
from pathlib import Path
from string import Template

import llvmlite

from eggtile.backends.llvm import architectures, machine
from eggtile.ir.signature import PASSED
from eggtile.runtime import store
from eggtile.targets import Target
from eggtile.targets.threads import MAX_THREADS, thread_limit

_CONSTANTS = {
    "max_threads": MAX_THREADS,
    "spin_ns": 150_000,  # longer than the gaps between kernels, and between calls in a loop
    "brief_ns": 5_000,
    "poll_ns": 100_000_000,  # each look at the signals may have to wait for the GIL
    "passed": PASSED,
    "before_type": object.__basicsize__ - 8,  # PyObject ends with its type
    "clock_monotonic": time.CLOCK_MONOTONIC,
    "sig_setmask": int(signal.SIG_SETMASK),
}
_SYMBOLS = (
    "eggtile_call",
    "eggtile_call_into",
    "eggtile_forget_workers",
    "eggtile_limit",
    "eggtile_server",
)

_loaded: list[machine.LinkedObject] = []


def library() -> machine.LinkedObject:
    if not _loaded:
        _loaded.append(_load())  # if threads race to here, all of them use the first
    return _loaded[0]


def apply_thread_limit() -> None:
    """Hold the pool to EGGTILE_NUM_THREADS, as it is now."""
    ctypes.c_int64.from_address(library()["eggtile_limit"]).value = thread_limit() or MAX_THREADS


def _load() -> machine.LinkedObject:
    host = Target("host")
    files = (Path(__file__).with_name(file) for file in ("pool.ll", "entry.ll"))
    pause = architectures.pause(host)
    text = Template("\n".join(file.read_text("utf-8") for file in files)).substitute(
        _CONSTANTS, pause=pause.call, pause_declared=pause.declaration
    )
    name = " ".join([llvmlite.__version__, host.os, host.cpu, *sorted(host.features), text])
    code = store.read(name)
    if code is None:
        code = machine.compile_ir(text, host)
        store.write(name, code)
    loaded = machine.load(code, _SYMBOLS)
    # Workers run this code until the process ends, so it must outlive the interpreter's clean-up.
    ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))(loaded)
    os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(loaded["eggtile_forget_workers"]))
    return loaded
