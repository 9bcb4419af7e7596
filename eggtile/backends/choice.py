"""The back ends, and which of them serves a target."""

from eggtile.backends.backend import Backend
from eggtile.backends.cuda import module as cuda
from eggtile.backends.cuda.nvrtc import compile_cuda
from eggtile.backends.llvm import machine
from eggtile.backends.llvm import module as llvm
from eggtile.extract.cpu.cost import CpuModel
from eggtile.extract.cpu.estimates import CpuEstimates
from eggtile.extract.gpu.cost import GpuModel
from eggtile.extract.gpu.estimates import GpuEstimates
from eggtile.targets import Target
from eggtile.tiles.cpu import cpu_passes
from eggtile.tiles.passes import SETTLE_TESTS

LLVM = Backend(
    estimates=CpuEstimates,
    cost_model=CpuModel,
    keeps_weights_narrow=False,
    work_scale=1,
    passes=cpu_passes,
    generate=llvm.generate,
    on_device=False,
    language="llvm",
    assembly_language="asm",
    assembly=machine.assembly,
)

CUDA = Backend(
    estimates=GpuEstimates,
    cost_model=GpuModel,
    keeps_weights_narrow=True,
    work_scale=8,
    passes=lambda target: [SETTLE_TESTS],
    generate=cuda.generate,
    on_device=True,
    language="cuda",
    assembly_language="ptx",
    assembly=lambda source, target: compile_cuda(source, target, kind="ptx").decode(),
)

_BY_ARCHITECTURE = {"x86": LLVM, "arm": LLVM, "nvgpu": CUDA}


def backend_for(target: Target) -> Backend:
    return _BY_ARCHITECTURE[target.arch]
