"""Compiling CUDA C, with NVRTC or else with nvcc. Neither needs a GPU or its driver."""

import importlib
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from eggtile.errors import Error, located
from eggtile.process.interrupts import interruptible
from eggtile.targets import Target

Kind = Literal["cubin", "ptx"]


def compile_cuda(source: str, target: Target, kind: Kind = "cubin") -> bytes:
    return interruptible(_compile, source, target.cpu, kind, [])[0]


def _compile(source: str, chip: str, kind: Kind, flags: Sequence[str]) -> tuple[bytes, str]:
    """The code, and the compiler's log."""
    flags = ["--std=c++17", *flags]
    if nvrtc := _load_nvrtc():
        return _by_nvrtc(nvrtc, source, chip, kind, flags)
    if nvcc := shutil.which("nvcc"):
        return _by_nvcc(nvcc, source, chip, kind, flags)
    raise Error(
        located(
            f"compiling for {chip} needs NVRTC or nvcc, and neither was found. "
            "Install the extra `cuda`: pip install 'eggtile[cuda]'"
        )
    )


def _load_nvrtc() -> Any:
    try:
        nvrtc = importlib.import_module("cuda.bindings.nvrtc")
        nvrtc.nvrtcVersion()  # the library itself is loaded by the first call
    except (ImportError, OSError, RuntimeError):
        return None
    return nvrtc


def _failure(compiler: str, chip: str, log: str) -> Error:
    return Error(
        located(
            f"{compiler} could not compile the generated code for {chip}. If it is too old for "
            f"that GPU, upgrade it; otherwise please report this as a bug in eggtile.\n{log}"
        )
    )


def _by_nvrtc(
    nvrtc: Any, source: str, chip: str, kind: Kind, flags: Sequence[str]
) -> tuple[bytes, str]:
    def checked(status: Any, *results: Any) -> Any:
        if int(status):
            raise _failure("NVRTC", chip, status.name)
        return results[0] if results else None

    def fetch(what: str) -> bytes:
        # NVRTC writes into whatever it is given, and a short `bytes` may be shared.
        data = bytearray(checked(*getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
        checked(*getattr(nvrtc, f"nvrtcGet{what}")(program, data))
        return bytes(data)

    options = [*flags, f"-arch={chip if kind == 'cubin' else _virtual(chip)}"]
    if tuple(nvrtc.nvrtcVersion()[1:]) >= (12, 9):
        options.append("--no-cache")  # which would start the driver, and skip the assembler's log
    program = checked(*nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if int(status):
            raise _failure("NVRTC", chip, log or status.name)
        return (fetch("CUBIN") if kind == "cubin" else fetch("PTX").rstrip(b"\0")), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _by_nvcc(
    nvcc: str, source: str, chip: str, kind: Kind, flags: Sequence[str]
) -> tuple[bytes, str]:
    # A bare -arch=sm_90a may also build for plain compute_90, which lacks the warpgroup products.
    code = f"arch={_virtual(chip)},code={chip if kind == 'cubin' else _virtual(chip)}"
    command = [nvcc, *flags, f"--{kind}", "-gencode", code, "-o", "kernels.out", "kernels.cu"]
    try:
        with tempfile.TemporaryDirectory(prefix="eggtile-") as folder:
            Path(folder, "kernels.cu").write_text(source, "utf-8")
            done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
            log = (done.stdout + done.stderr).decode(errors="replace")
            if done.returncode:
                raise _failure("nvcc", chip, log)
            return Path(folder, "kernels.out").read_bytes(), log
    except OSError as error:
        raise Error(located(f"could not run {nvcc}: {error}. Install the extra `cuda`")) from error


def _virtual(chip: str) -> str:
    return chip.replace("sm_", "compute_")
