"""A compiled program as files for a C caller. `docs/export.md` is the promise that they keep."""

from collections.abc import Sequence

from eggtile.backends.executable import DeviceExecutable, Executable
from eggtile.errors import OutOfMemory, located
from eggtile.export import cpu, gpu, header, interface, measure
from eggtile.export.folder import write_all
from eggtile.export.interface import Interface
from eggtile.export.measure import Needs, largest
from eggtile.export.text import checked_name
from eggtile.export.weights import lay_out
from eggtile.inquiry.files import as_path
from eggtile.ir.dims import Dim, Extent
from eggtile.ir.signature import Traced
from eggtile.runtime.compiled import Compiled


def export(compiled: Compiled, traced: Traced, folder: object, name: str) -> None:
    place, face = as_path(folder), interface.interface(compiled, traced, checked_name(name))
    variants = [*(variant.compiled for variant in compiled.variants), compiled]
    limits = [*(variant.limits for variant in compiled.variants), ()]
    executables = [variant.executable for variant in variants]
    weights = lay_out(variants, traced.graph)
    files: dict[str, str | bytes]
    if face.target.gpu:
        device = gpu.merged(
            [e for e in executables if isinstance(e, DeviceExecutable)], face.target
        )
        needs = [
            Needs(own, gpu.workspace_bytes(face, e), gpu.numbers(e))
            for own, e in zip(limits, device, strict=True)
        ]
        kernels = len(gpu.kernel_names(device))
        files = {
            "c": gpu.launcher(face, device, measure.measure(face, needs), weights),
            "cu": gpu.kernels_file(face, device[0].source),
            "cubin": device[0].code,
        }
    else:
        host = [e for e in executables if isinstance(e, Executable)]
        needs = [
            Needs(own, e.arena_bytes + face.slack, e.sizes)
            for own, e in zip(limits, host, strict=True)
        ]
        _require_room(face, [weights.nbytes, needs[-1].workspace_bytes])
        suffix, kernels = "obj" if face.target.os == "windows" else "o", 0
        files = {suffix: cpu.object_file(face, host, measure.measure(face, needs), weights)}
    files = {"h": header.header(face, weights.nbytes, needs[-1].workspace_bytes, kernels), **files}
    contents: dict[str, Sequence[bytes | memoryview]] = {
        f"{name}.{suffix}": [data.encode() if isinstance(data, str) else data]
        for suffix, data in files.items()
    }
    contents[f"{name}.weights"] = weights.parts
    write_all(place, contents)


def _require_room(face: Interface, sizes: Sequence[Extent]) -> None:
    for nbytes in (*sizes, *(t.elements * t.dtype.itemsize for t in face.tensors)):
        if not isinstance(nbytes, Dim) and nbytes > largest(face.target):
            cause = f"a buffer of {nbytes:,} bytes is too large for {face.target.name}"
            raise OutOfMemory(located(f"{cause}, which is a {face.target.bits}-bit target"))
