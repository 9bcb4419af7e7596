"""Running another CPU's code under qemu, in place of the runtime's own entry."""

import hashlib
import shutil
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eggtile.ir.signature import PASSED
from eggtile.runtime.compiled import fail, nbytes
from eggtile.runtime.entry import Entry

GIVEN, RESULT, ARENA, DONATED = range(4)


class Machine(NamedTuple):
    """Each emulated CPU has little more than its target needs, so a stray instruction stops it."""

    target: str
    toolchain: str
    qemu: str
    cpu: str
    calls: frozenset = frozenset({"memcpy", "memset"})  # all that its code may leave undefined

    def missing(self):
        return [tool for tool in (f"{self.toolchain}-gcc", self.qemu) if not shutil.which(tool)]


_ARM = "aarch64-linux-gnu", "qemu-aarch64"
_DIVISIONS = {"__divdi3", "__moddi3", "__udivdi3", "__umoddi3"}
MACHINES = {
    "aarch64": Machine("aarch64-linux", *_ARM, "cortex-a53"),
    "n1": Machine("aarch64-neoverse-n1-linux", *_ARM, "neoverse-n1"),
    "v1": Machine("aarch64-neoverse-v1-linux", *_ARM, "max,sve=off"),
    "m1": Machine("aarch64-apple-m1-linux", *_ARM, "max,sve=off"),
    "sse4": Machine("x86-64-v2-linux", "x86_64-linux-gnu", "qemu-x86_64", "Nehalem"),
    "x86-32": Machine(
        "x86-32-linux",
        "i686-linux-gnu",
        "qemu-i386",
        "Nehalem,-lm,-syscall",
        frozenset({"memcpy", "memset", "_GLOBAL_OFFSET_TABLE_", *_DIVISIONS}),
    ),
}


class Emulator:
    def __init__(self, machine, folder):
        self.machine, self.folder, self.process, self.runs = machine, folder, None, 0
        self._tool("gcc", "-O1", Path(__file__).with_name("server.c"), "-o", folder / "server")

    def link(self, compiled, weights, checks, *shared):
        """Stands in for `runtime.entry.link`."""
        library = self._library(compiled.executable.code)

        def call(*inputs):
            specs = compiled.inputs
            if len(inputs) != len(specs) or not all(map(_fits, inputs, specs)):
                return NotImplemented
            inputs = list(inputs)
            for i, lying in compiled.strided.items():
                inputs[i] = lying.spread(inputs[i], np.zeros(lying.footprint, inputs[i].dtype))
            outputs = self._run(library, compiled, inputs, weights)
            count = len(outputs) - len(checks)
            for index, value in enumerate(outputs[count:]):
                if value != PASSED:
                    fail(checks, index, int(value))
            return outputs[:count]

        return Entry(call, lambda *arrays: NotImplemented)

    def close(self):
        if self.process:
            self.process.communicate()
            self.process = None

    def _tool(self, name, *arguments):
        return subprocess.check_output([f"{self.machine.toolchain}-{name}", *arguments], text=True)

    def _library(self, code):
        path = self.folder / f"{hashlib.sha256(code).hexdigest()}.o"
        path.write_bytes(code)
        assert set(self._tool("nm", "-uj", path).split()) <= self.machine.calls
        self._tool("gcc", "-shared", "-nostdlib", path, "-lgcc", "-o", path.with_suffix(".so"))
        return bytes(path.with_suffix(".so"))

    def _run(self, library, compiled, inputs, weights):
        if not self.process:
            machine, pipe = self.machine, subprocess.PIPE
            command = [machine.qemu, "-L", f"/usr/{machine.toolchain}", "-cpu", machine.cpu]
            self.process = subprocess.Popen(
                [*command, self.folder / "server"], stdin=pipe, stdout=pipe
            )
        outputs = [_numbers(nbytes(x), x.dtype.itemsize, RESULT) for x in compiled.outputs]
        sizes, strided = [*map(nbytes, compiled.outputs)], {}
        for n, i in compiled.donated:
            sizes[n], strided[n] = inputs[i].nbytes, compiled.strided.get(i)
            outputs[n] = _numbers(inputs[i].nbytes, inputs[i].itemsize, DONATED)
            outputs[n] += inputs[i].tobytes()
        buffers = [
            *(_numbers(x.nbytes, x.itemsize, GIVEN) + x.tobytes() for x in inputs),
            *outputs,
            *(_numbers(x.nbytes, 64, GIVEN) + x.tobytes() for x in weights),
            _numbers(compiled.executable.arena_bytes, 64, ARENA),
        ]
        self.process.stdin.writelines(
            [_numbers(len(library)), library, _numbers(len(buffers)), *buffers]
        )
        self.process.stdin.flush()
        replies = [*map(self.process.stdout.read, sizes)]
        if self.process.stdout.read(1) != b".":
            process = self.process
            self.close()
            raise AssertionError(f"the emulated process ended with status {process.returncode}")
        self.runs += 1
        results = []
        for n, spec in enumerate(compiled.outputs):
            flat = np.frombuffer(replies[n], spec.dtype).copy()
            results.append(strided[n].within(flat) if strided.get(n) else flat.reshape(spec.shape))
        return tuple(results)


def _fits(x, spec):
    return type(x) is np.ndarray and (x.dtype, x.shape) == (spec.dtype, spec.shape)


def _numbers(*values):
    return struct.pack(f"<{len(values)}q", *values)
