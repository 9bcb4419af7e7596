"""A libcuda.so.1 whose functions call Python. All their arguments are integers or pointers."""

import ctypes
import inspect
import subprocess
import tempfile
import traceback
from functools import cache

from tests.runtime.cuda.mock import api
from tests.runtime.cuda.mock.machine import Refusal

_ARGUMENTS = 12  # the most that any takes; for the others, the rest are read and not used
_Handler = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_uint64))
_FUNCTIONS = {
    name: f for name, f in vars(api).items() if name.startswith("cu") and name[2].isupper()
}

_LOOKUP = """
int cuGetProcAddress_v2(const char* name, void** found, int version, long flags, int* status) {
  *found = 0;
  for (unsigned i = 0; i < sizeof names / sizeof *names; i++)
    if (!strcmp(name, names[i])) *found = functions[i];
  if (status) *status = !*found;
  return 0;
}
"""


def _source():
    words = [f"a{n}" for n in range(_ARGUMENTS)]
    parameters = ", ".join(f"long {word}" for word in words)
    lines = ["#include <string.h>", "int (*handler)(int, long*);"]
    for index, name in enumerate(_FUNCTIONS):
        body = f"long words[] = {{{', '.join(words)}}}; return handler({index}, words);"
        lines += [f"int {name}{version}({parameters}) {{ {body} }}" for version in ("", "_v2")]
    lines.append(f"static void* functions[] = {{{', '.join(_FUNCTIONS)}}};")
    lines.append('static const char* names[] = {"' + '", "'.join(_FUNCTIONS) + '"};')
    return "\n".join([*lines, _LOOKUP])


def _masks(function):
    """A parameter marked `int` is C's, and the upper half of its register holds anything."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return [2**32 - 1 if p.annotation is int else 2**64 - 1 for p in parameters]


class Library:
    """Once loaded, it is what this process finds by the driver's name."""

    def __init__(self):
        self.machine = None  # with none, there is a driver but no GPU
        self._calls = [(name, f, _masks(f)) for name, f in _FUNCTIONS.items()]
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/libcuda.so.1"
            command = [
                "gcc",
                "-shared",
                "-fPIC",
                "-Wl,-soname,libcuda.so.1",
                "-xc",
                "-",
                "-o",
                path,
            ]
            subprocess.run(command, input=_source(), text=True, check=True)
            self.c = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        self._handler = _Handler(self._handle)
        pointer = ctypes.cast(self._handler, ctypes.c_void_p).value
        ctypes.c_void_p.in_dll(self.c, "handler").value = pointer

    def _handle(self, index, words):
        machine = self.machine
        if machine is None:
            return 100
        name, function, masks = self._calls[index]
        with machine.lock:
            machine.calls[name] += 1
            try:
                function(machine, *[words[n] & mask for n, mask in enumerate(masks)])
            except Refusal as refusal:
                if refusal.misuse:
                    machine.faults.append(f"{name}: {refusal}")
                machine.last_error = str(refusal)
                return refusal.status
            except Exception:
                machine.faults.append(traceback.format_exc())
                machine.last_error = machine.faults[-1]
                return 999
        return 0


library = cache(Library)
