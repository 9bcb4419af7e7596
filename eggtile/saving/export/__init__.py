"""A compiled program as files for a C caller. `docs/guides/export.md` is their contract.

`interface.py` says what the caller sees, and `header.py` declares it. `cpu.py` and `gpu.py` write
the code behind it, in which the steps of `measure.py` work out a call's sizes. `launches.py`
queues a GPU's kernels, `weights.py` lays out the weights, `text.py` makes names safe for C, and
`folder.py` writes all the files or none.
"""

from collections.abc import Sequence
from typing import TypeAlias

from eggtile.backends.executable import DeviceExecutable, Executable
from eggtile.compilation import Compilation
from eggtile.errors import OutOfMemory, Unsupported, located
from eggtile.ir.dims import Dim, Polynomial
from eggtile.ir.sized import varies
from eggtile.ir.tensor import Bind, Library
from eggtile.process.files import as_path
from eggtile.runtime.compiled import Compiled
from eggtile.saving.export import cpu, gpu, header, interface, launches, measure
from eggtile.saving.export.folder import write_all
from eggtile.saving.export.interface import Interface
from eggtile.saving.export.measure import Needs, largest
from eggtile.saving.export.text import checked_name
from eggtile.saving.export.weights import lay_out

_Limits: TypeAlias = tuple[tuple[Dim, int], ...]


def export(compilation: Compilation, folder: object, name: str) -> None:
    compiled, traced = compilation.compiled, compilation.traced
    _require_no_host(compilation)
    place, face = as_path(folder), interface.interface(compiled, traced, checked_name(name))
    unguarded = None  # the code that guarded variants fall back on
    if any(code.guarded for code in compiled.versions):
        unguarded = compilation.unguarded.compiled
        if face.on_device:  # a caller's stream is not to wait for a guard
            compiled, unguarded = unguarded, None
    limits, variants = _limits(compiled), compiled.versions
    spares = dict(zip(_limits(unguarded), unguarded.versions, strict=True)) if unguarded else {}
    fallbacks = {}  # the number of each guarded variant's
    for n, its_limits in enumerate(limits):
        if variants[n].guarded:
            fallbacks[n] = len(variants)
            variants.append(spares[its_limits])
    executables = [variant.executable for variant in variants]
    weights = lay_out(variants, compilation.weights, face.on_device)
    files: dict[str, str | bytes]
    if face.on_device:
        device = gpu.merged(
            [e for e in executables if isinstance(e, DeviceExecutable)], face.target
        )
        needs = [
            Needs(its_limits, gpu.workspace_bytes(face, e), launches.numbers(e))
            for its_limits, e in zip(limits, device, strict=True)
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
            _needs(its_limits, face, host[n], host[fallbacks[n]] if n in fallbacks else None)
            for n, its_limits in enumerate(limits)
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


def _require_no_host(compilation: Compilation) -> None:
    """C has no Python to turn to."""
    graph, compiled = compilation.traced.graph, compilation.compiled
    steps = (f"{t.name} ({t.line})" for t in graph.tensors if isinstance(t.op, Library))
    needs = [*dict.fromkeys(steps)]
    needs += (
        f"result {x.name}, whose shape the data decides"
        for x in compiled.outputs
        if x.depends_on_data
    )
    if not needs and any(code.executable.requests for code in compiled.versions):
        unbounded = (t for t in graph.tensors if isinstance(t.op, Bind) and t.op.name.most is None)
        needs = [*dict.fromkeys(f"memory for a size with no bound ({t.line})" for t in unbounded)]
    if needs:
        what = f"cannot export a program that needs Python for {', '.join(needs)}"
        raise Unsupported(located(f"{what}. Export the parts around that, or use Program.save."))


def _limits(compiled: Compiled) -> list[_Limits]:
    return [*(variant.limits for variant in compiled.variants), ()]


def _needs(limits: _Limits, face: Interface, code: Executable, spare: Executable | None) -> Needs:
    """A fall-back has the same workspace, and its sizes follow the variant's own."""
    if spare is None:
        return Needs(limits, code.arena_bytes + face.slack, code.sizes)
    arenas = code.arena_bytes, spare.arena_bytes
    room = sum(arenas) if varies(*arenas) else max(arenas)
    return Needs(limits, room + face.slack, (*code.sizes, *spare.sizes))


def _require_room(face: Interface, sizes: Sequence[Polynomial]) -> None:
    for nbytes in (*sizes, *(t.elements * t.dtype.itemsize for t in face.tensors)):
        if not isinstance(nbytes, Dim) and nbytes > largest(face.target):
            cause = f"a buffer of {nbytes:,} bytes is too large for {face.target.name}"
            raise OutOfMemory(located(f"{cause}, which is a {face.target.bits}-bit target"))
