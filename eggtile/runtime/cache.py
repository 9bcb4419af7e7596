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
import numpy as np

from eggtile.runtime import codec, store
from eggtile.runtime.compiled import Compiled

_SOURCES = (".py", ".egg", ".toml", ".ll", ".cuh")


def _fingerprint(package: Path) -> str:
    """Changes whenever the compiler does. Its files' sizes and times need not."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {np.__version__}".encode())
    for folder, children, names in os.walk(package):
        children[:] = sorted(child for child in children if child != "__pycache__")
        for name in sorted(name for name in names if name.endswith(_SOURCES)):
            # An editor may leave a dangling link.
            with suppress(FileNotFoundError), open(os.path.join(folder, name), "rb", 0) as file:
                digest.update(os.fsencode(name) + b"\0" + file.read() + b"\0")
    return digest.hexdigest()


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
