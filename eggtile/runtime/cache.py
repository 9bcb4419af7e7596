"""The disk cache of compiled programs."""

import hashlib
import json
import operator
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite

from eggtile.runtime import codec, store
from eggtile.runtime.compiled import Compiled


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
        return None if data is None else codec.from_data(data)
    except (LookupError, TypeError, ValueError):
        return None


def put(key: str, compiled: Compiled) -> None:
    _write(key, codec.to_data(compiled))


def _read(name: str) -> Any:
    packed = store.read(name)
    try:
        return None if packed is None else json.loads(zlib.decompress(packed))
    except (zlib.error, ValueError):
        return None


def _write(name: str, data: Any) -> None:
    store.write(name, zlib.compress(json.dumps(data, default=operator.index).encode(), 1))
