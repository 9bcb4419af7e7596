"""A compiled program as files for a C caller. `docs/guides/export.md` is their contract."""

from collections.abc import Sequence
from typing import TypeAlias

from eggtile.backends.executable import DeviceExecutable, Executable
from eggtile.errors import OutOfMemory, located
from eggtile.ir.dims import Dim, Extent
from eggtile.ir.signature import Traced
from eggtile.ir.sized import varies
from eggtile.runtime.compiled import Compiled
from eggtile.saving.export import cpu, gpu, header, interface, measure
from eggtile.saving.export.folder import write_all
from eggtile.saving.export.interface import Interface
from eggtile.saving.export.measure import Needs, largest
from eggtile.saving.export.text import checked_name
from eggtile.saving.export.weights import lay_out
from eggtile.tools.explain.files import as_path

_Limits: TypeAlias = tuple[tuple[Dim, int], ...]


def export(
    compiled: Compiled, unguarded: Compiled | None, traced: Traced, folder: object, name: str
) -> None:
    """`unguarded` has the code that guarded variants fall back on. On a GPU it stands in for
    them, as a caller's stream is not to wait for a guard."""
    if unguarded and compiled.target.gpu:
        compiled, unguarded = unguarded, None
    place, face = as_path(folder), interface.interface(compiled, traced, checked_name(name))
    limits, variants = _limits(compiled), compiled.versions
    spares = dict(zip(_limits(unguarded), unguarded.versions, strict=True)) if unguarded else {}
    fallbacks = {}  # the number of each guarded variant's
    for n, own in enumerate(limits):
        if variants[n].guarded:
            fallbacks[n] = len(variants)
            variants.append(spares[own])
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
            _needs(own, face, host[n], host[fallbacks[n]] if n in fallbacks else None)
            for n, own in enumerate(limits)
        ]
        _require_room(face, [weights.nbytes, needs[-1].workspace_bytes])
        suffix, kernels = "obj" if face.target.os == "windows" else "o", 0
        table = measure.measure(face, needs)
        files = {suffix: cpu.object_file(face, host, fallbacks, table, weights)}
    files = {"h": header.header(face, weights.nbytes, needs[-1].workspace_bytes, kernels), **files}
    contents: dict[str, Sequence[bytes | memoryview]] = {
        f"{name}.{suffix}": [data.encode() if isinstance(data, str) else data]
        for suffix, data in files.items()
    }
    contents[f"{name}.weights"] = weights.parts
    write_all(place, contents)


def _limits(compiled: Compiled) -> list[_Limits]:
    return [*(variant.limits for variant in compiled.variants), ()]


def _needs(limits: _Limits, face: Interface, code: Executable, spare: Executable | None) -> Needs:
    """A fall-back has the same workspace, and its sizes follow the variant's own."""
    if spare is None:
        return Needs(limits, code.arena_bytes + face.slack, code.sizes)
    arenas = code.arena_bytes, spare.arena_bytes
    room = sum(arenas) if varies(*arenas) else max(arenas)
    return Needs(limits, room + face.slack, (*code.sizes, *spare.sizes))


def _require_room(face: Interface, sizes: Sequence[Extent]) -> None:
    for nbytes in (*sizes, *(t.elements * t.dtype.itemsize for t in face.tensors)):
        if not isinstance(nbytes, Dim) and nbytes > largest(face.target):
            cause = f"a buffer of {nbytes:,} bytes is too large for {face.target.name}"
            raise OutOfMemory(located(f"{cause}, which is a {face.target.bits}-bit target"))
