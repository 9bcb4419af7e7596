"""What each thread of a kernel takes, as the assembler reports it."""

import re
from typing import NamedTuple

from eggtile.backends.cuda import nvrtc

_KERNEL_LOG = re.compile(
    r"Compiling entry function '(\w+)'.*?Function properties for \1\b.*?(\d+) bytes stack"
    r".*?Used (\d+) registers",
    re.DOTALL,
)


class Resources(NamedTuple):
    registers: int
    stack_bytes: int  # spills, and arrays that could not stay in registers


def resources(source, target):
    """By kernel."""
    log = nvrtc._compile(source, target.cpu, "cubin", ["--ptxas-options=-v"])[1]
    return {
        kernel: Resources(int(registers), int(stack))
        for kernel, stack, registers in _KERNEL_LOG.findall(log)
    }
