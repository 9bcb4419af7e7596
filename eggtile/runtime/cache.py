"""The disk cache of compiled programs."""

import base64
import hashlib
import json
import operator
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite

from eggtile.backends.executable import DeviceExecutable, Executable, Launch, Pointer, TensorMap
from eggtile.ir import serialize
from eggtile.ir.dtypes import BY_NAME
from eggtile.runtime import store
from eggtile.runtime.compiled import Compiled, Spec
from eggtile.targets.target import from_facts, to_facts


def _fingerprint(package: Path) -> str:
    """Changes whenever the compiler does."""
    files = []
    for folder, children, names in os.walk(package):
        children[:] = [child for child in children if child != "__pycache__"]
        for name in names:
            if name.endswith((".py", ".egg", ".toml", ".ll", ".cuh")):
                with suppress(FileNotFoundError):  # an editor's dangling link
                    status = os.stat(path := os.path.join(folder, name))
                    files.append((path, status.st_size, status.st_mtime_ns))
    return hashlib.sha256(ascii([llvmlite.__version__, *sorted(files)]).encode()).hexdigest()


# Taken on import: after an upgrade, a running process must not file old code under the new key.
_FINGERPRINT = _fingerprint(Path(__file__).parent.parent)


def key(*parts: str) -> str:
    """A name for what this installation makes from `parts`."""
    return hashlib.sha256(json.dumps([_FINGERPRINT, *parts]).encode()).hexdigest()


def get(key: str) -> Compiled | None:
    data = _read(key)
    try:
        return None if data is None else _from_data(data)
    except (LookupError, TypeError, ValueError):
        return None


def put(key: str, compiled: Compiled) -> None:
    _write(key, _to_data(compiled))


def _read(name: str) -> Any:
    packed = store.read(name)
    try:
        return None if packed is None else json.loads(zlib.decompress(packed))
    except (zlib.error, ValueError):
        return None


def _write(name: str, data: Any) -> None:
    store.write(name, zlib.compress(json.dumps(data, default=operator.index).encode(), 1))


def _to_data(compiled: Compiled) -> dict[str, Any]:
    def specs(of: tuple[Spec, ...]) -> list[Any]:
        return [[spec.name, [int(n) for n in spec.shape], spec.dtype.name] for spec in of]

    code = base64.b64encode(compiled.executable.code).decode()
    return {
        "target": to_facts(compiled.target),
        "threads": compiled.threads,
        "inputs": specs(compiled.inputs),
        "outputs": specs(compiled.outputs),
        "executable": {**vars(compiled.executable), "code": code},
        "weights": serialize.to_data(compiled.weights),
        "report": compiled.report,
    }


def _from_data(data: dict[str, Any]) -> Compiled:
    def specs(of: list[Any]) -> tuple[Spec, ...]:
        return tuple(Spec(name, tuple(shape), BY_NAME[dtype]) for name, shape, dtype in of)

    return Compiled(
        target=from_facts(data["target"]),
        threads=data["threads"],
        inputs=specs(data["inputs"]),
        outputs=specs(data["outputs"]),
        executable=_executable(data["executable"]),
        weights=serialize.from_data(data["weights"]),
        report=data["report"],
    )


def _executable(data: dict[str, Any]) -> Executable | DeviceExecutable:
    fields = {**data, "code": base64.b64decode(data["code"])}
    if "launches" not in data:
        fields["sizes"] = tuple(fields["sizes"])
        return Executable(**fields)
    fields["launches"] = tuple(
        Launch._make((*head, tuple(map(TensorMap._make, maps)), tuple(map(Pointer._make, places))))
        for *head, maps, places in data["launches"]
    )
    return DeviceExecutable(**fields)
