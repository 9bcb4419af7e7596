"""Compiling the emulator's runtime, and CUDA C against it, with the host's g++."""

import ctypes
import getpass
import hashlib
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
_COMMON = ["-std=c++17", "-shared", "-fPIC", "-w", "-ffp-contract=off", "-fno-strict-aliasing"]
_COMMON += ["-fno-math-errno", "-fno-exceptions", "-pipe", f"-I{HERE}"]
_UNDEFINED = "signed-integer-overflow,integer-divide-by-zero,shift-exponent,float-cast-overflow"
_KERNEL = [
    *("-O1", "-g1", "-fno-stack-protector", "-fstack-clash-protection", "-fvisibility=hidden"),
    *(f"-fsanitize=thread,bounds,{_UNDEFINED}", "-fno-sanitize-recover=all"),
    *("--param=tsan-instrument-func-entry-exit=0", "-nostdlib", "-Wl,-z,defs"),
]


class CompileError(Exception):
    pass


def _gxx(*arguments):
    done = subprocess.run(["g++", *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise CompileError(done.stderr[:4000])
    return done.stdout


@cache
def _version():
    return _gxx("-dumpfullversion").strip()


@cache
def runtime(*flags):
    """The library, which is kept in the temporary folder under a hash of all that went into it."""
    flags = [*_COMMON, "-O2", "-U_FORTIFY_SOURCE", "-fno-semantic-interposition", *flags]
    sources = [
        path.read_bytes() for path in sorted(HERE.iterdir()) if path.suffix in (".h", ".cpp")
    ]
    key = hashlib.sha256(repr((sources, flags, _version())).encode()).hexdigest()[:16]
    folder = Path(tempfile.gettempdir(), f"eggtile-emulator-{getpass.getuser()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.stat().st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user")
    path = folder / f"runtime-{key}.so"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=folder) as private:
            _gxx(*flags, str(HERE / "runtime.cpp"), "-o", f"{private}/runtime.so", "-ldl")
            os.replace(f"{private}/runtime.so", path)
    return ctypes.CDLL(str(path))


def compile_kernels(text, library, runtime):
    """Write the shared library at this path, and its source beside it."""
    source = library.with_suffix(".cpp")
    source.write_text(text, "utf-8")
    # Registers start poisoned too, where the compiler can do that.
    poison = ["-ftrivial-auto-var-init=pattern"] * (int(_version().split(".")[0]) >= 12)
    libraries = [runtime._name, "-lm", "-lc", "-lgcc"]
    _gxx(*_COMMON, *_KERNEL, *poison, str(source), "-o", str(library), *libraries)


def source_line(library, offset, file):
    """The outermost line of `file` that the code at this offset comes from, or 0."""
    command = ["addr2line", "--inlines", "--basenames", "-e", str(library), hex(offset)]
    places = subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()
    lines = [place.partition(":")[2] for place in places if place.startswith(f"{file}:")]
    return int(lines[-1]) if lines and lines[-1].isdecimal() else 0
