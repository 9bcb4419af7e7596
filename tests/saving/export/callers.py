"""C programs that call exports, written from nothing but their headers, and ways to run them."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import eggtile as et
from tests import ROOT

HERE = Path(__file__).parent
MANUAL = re.findall(
    r"```c\b[^\n]*\n(.*?)```", (ROOT / "docs/guides/export.md").read_text("utf-8"), re.S
)
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
MACHINES = {  # a compiler and an emulator
    "host": ("gcc", None),
    "aarch64": ("aarch64-linux-gnu-gcc", "qemu-aarch64"),
    "x86-32": ("i686-linux-gnu-gcc", "qemu-i386"),
}

_BACKWARDS = """
static void backwards(void *context, eggtile_task *task, void *job, int count) {
  ++*(int64_t *)context;
  while (count--) task(job, count);
}
"""


def require(*tools):
    for tool in filter(None, tools):
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")


def run(*command, folder, data=b""):
    done = subprocess.run(command, cwd=folder, input=data, capture_output=True, check=False)
    assert done.returncode == 0, (command, done.returncode, done.stderr.decode()[-3000:])
    return done.stdout


def parameters(folder, name):
    """The dimensions, the inputs and the results, by their names in C."""
    header = (folder / f"{name}.h").read_text("utf-8")
    listed = re.search(rf"^int {name}_run\((.*?)\);", header, re.S | re.M)[1]
    return [re.findall(rf"\b{prefix}_\w+", listed) for prefix in ("dim", "in", "out")]


class Reply(NamedTuple):
    status: int
    message: str
    results: list[np.ndarray]
    shared: int  # kernels that went to the parallel-for "backwards"


class Binary:
    """One executable with all these programs in it."""

    def __init__(self, folder, machine, programs):
        compiler, emulator = MACHINES[machine]
        require(compiler, emulator)
        self.folder, self.programs = folder, programs
        self.command = [*filter(None, [emulator]), "./caller"]
        for name, program in programs.items():
            program.export(folder, name)
        (folder / "main.c").write_text(self._source())
        objects = [f"{name}.o" for name in programs]
        flags = ["-std=c99", *STRICT, f"-I{HERE}", "-pthread", *["-static"] * bool(emulator)]
        flags.append("-Wl,--fatal-warnings")
        run(compiler, *flags, "main.c", *objects, "-o", "caller", folder=folder)

    def __call__(self, name, *inputs, dims=(), parallel="serial", fault="none"):
        data = b"".join(x.tobytes() for x in inputs)
        words = [name, parallel, fault, *map(str, dims)]
        reply = memoryview(run(*self.command, *words, folder=self.folder, data=data))

        def take(dtype, count):
            nonlocal reply
            array = np.frombuffer(reply, dtype, count)
            reply = reply[array.nbytes :]
            return array

        status, shared = take("int64", 2).tolist()
        results = []
        for spec in self.programs[name].outputs.values() if status == 0 else ():
            nbytes, *shape = take("int64", 1 + len(spec.shape)).tolist()
            results.append(take(spec.dtype, nbytes // spec.dtype.itemsize).reshape(shape))
        return Reply(status, bytes(reply).decode(), results, shared)

    def _source(self):
        (threads,) = (code for code in MANUAL if "pthread_create" in code)
        return "\n".join(
            [
                '#include "caller.c"',
                *(f'#include "{name}.h"' for name in [*self.programs] * 2),
                threads,
                _BACKWARDS,
                *map(self._function, self.programs),
                "int main(int argc, char **argv) {",
                "  eggtile_parallel *parallel = NULL;",
                '  if (!strcmp(argv[2], "threads")) parallel = on_threads;',
                '  if (!strcmp(argv[2], "backwards")) parallel = backwards;',
                *(
                    f'  if (!strcmp(argv[1], "{name}")) call_{name}(parallel, argv[3], argv + 4);'
                    for name in self.programs
                ),
                "  return argc < 4;\n}\n",
            ]
        )

    def _function(self, name):
        dims, inputs, outputs = parameters(self.folder, name)
        program, macro = self.programs[name], name.upper()
        specs = [*program.inputs.values(), *program.outputs.values()]
        size = {t: s.dtype.itemsize for t, s in zip(inputs + outputs, specs, strict=True)}
        given = [f"atoll(dims[{n}])" for n in range(len(dims))]
        arguments = [*given, *inputs, *outputs, "weights", "workspace", "room", "parallel"]
        lines = [
            f"{name}_sizes sizes;",
            f"int64_t reply[] = {{{name}_measure({', '.join([*given, '&sizes'])}), 0}};",
            "if (reply[0]) memset(&sizes, 0, sizeof sizes);",
            *(f"void *{t} = taken(stdin, sizes.{t}.bytes, {size[t]});" for t in inputs),
            *(f"void *{t} = fenced(sizes.{t}.bytes, {size[t]});" for t in outputs),
            f'FILE *file = fopen(strstr(fault, ".weights") ? fault : "{name}.weights", "rb");',
            f"char *weights = taken(file, {macro}_WEIGHTS_BYTES, {macro}_ALIGNMENT);",
            "size_t room = sizes.workspace_bytes;",
            f"char *workspace = fenced(room, {macro}_ALIGNMENT);",
            'room -= !strcmp(fault, "short");',
            'workspace += !strcmp(fault, "askew") * 16;',
            'if (!strcmp(fault, "no weights")) weights = NULL;',
            f'if (!strcmp(fault, "no result")) {outputs[0]} = NULL;',
            f"int status = {name}_run({', '.join(arguments)}, reply + 1);",
            "if (reply[0] && reply[0] != status) abort();",
            "reply[0] = status;",
            "give(reply, sizeof reply);",
            *(
                f"if (!status) give(&sizes.{t}, sizeof sizes.{t}), give({t}, sizes.{t}.bytes);"
                for t in outputs
            ),
            f"fputs({name}_message(status), stdout);",
            "(void)dims;",
        ]
        head = f"static void call_{name}(eggtile_parallel *parallel, char *fault, char **dims) {{"
        return "\n  ".join([head, *lines]) + "\n}"


def tensors(**arrays):
    return [et.tensor(name, x.shape, x.dtype) for name, x in arrays.items()]


def toolkit_headers():
    """The folder that has CUDA's cuda.h."""
    roots = [os.environ.get("CUDA_HOME"), "/usr/local/cuda", "/usr"]
    for root in filter(None, roots):
        if Path(root, "include", "cuda.h").exists():
            return Path(root, "include")
    pytest.skip("CUDA's headers are not installed")
