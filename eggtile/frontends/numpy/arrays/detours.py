"""Calls that the program cannot serve, and that the plain function then makes.

A trace may count on what only the data can show: that a slice is not clipped, or that a Python int
fits in 64 bits. It states a check for that. A call that fails one has changed nothing, so it can
take a *detour*. A `Program` has no function to turn to, and raises the check's error.
"""

from eggtile.frontends.checks import fail_if
from eggtile.frontends.numpy.arrays.state import ACTIVE
from eggtile.ir.signature import Check, Fault
from eggtile.ir.tensor import Tensor


def detour_if(condition: Tensor, reason: str, kind: Fault = "unmet") -> None:
    note_detour(fail_if(condition, kind, reason))


def note_detour(check: Check) -> None:
    if trace := ACTIVE.get():
        trace.loops.detours.add(check)
