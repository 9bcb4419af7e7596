"""The cache's files: bytes by name, private to the user, checksummed and bounded in size.

Any process may read, write or evict at any time, with no lock. Whatever goes wrong is a miss.
The files hold machine code, so nothing counts that somebody else could have written. Each step is
taken from a folder that is open and has been checked, so none can be swapped on the way.
"""

import hashlib
import os
import re
import stat
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import platformdirs

LIMIT_BYTES = 1 << 30

# Names are hashed over subfolders, each with an equal part of the limit, so that a write has only
# one of them to look through. A least charge for each file bounds how many it finds there.
_SHARDS = 16
_LEAST_CHARGE = 16 << 10
_OURS = re.compile(r"[0-9a-f]{64}\.(eggtile|[0-9a-f]{16}\.part)")
_CHECKSUM_BYTES = 32
_ABANDONED = 600  # seconds, after which a part's writer is taken to have died


def read(name: str) -> bytes | None:
    with suppress(OSError):
        path = _path(name)
        with _shard(path) as shard, open(path.name, "rb", opener=partial(_open, shard)) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and _private(status)):
                return None
            checksum, data = file.read(_CHECKSUM_BYTES), file.read(min(status.st_size, _room()))
            if checksum == _checksum(name, data):
                with suppress(OSError):
                    os.utime(file.fileno())  # eviction goes by the time of last use
                return data
    return None


def write(name: str, data: bytes) -> None:
    if _CHECKSUM_BYTES + len(data) > _room():
        return
    with suppress(OSError):
        path = _path(name)
        part = f"{path.stem}.{os.urandom(8).hex()}.part"
        with _shard(path, create=True) as shard:
            try:
                with open(part, "xb", opener=partial(_open, shard)) as file:
                    file.write(_checksum(name, data) + data)
                os.replace(part, path.name, src_dir_fd=shard, dst_dir_fd=shard)
            finally:
                with suppress(OSError):
                    os.unlink(part, dir_fd=shard)
                _evict(shard)


def _path(name: str) -> Path:
    try:
        given = os.environ.get("EGGTILE_CACHE_DIR") or platformdirs.user_cache_dir("eggtile")
        folder = Path(given).expanduser()
    except RuntimeError:
        raise FileNotFoundError("this user has no home") from None
    digest = hashlib.sha256(name.encode()).hexdigest()
    return folder / f"{int(digest, 16) % _SHARDS:x}" / f"{digest}.eggtile"


@contextmanager
def _shard(path: Path, create: bool = False) -> Iterator[int]:
    """The descriptor of the folder that holds `path`."""
    shard, root = path.parent, path.parent.parent
    with ExitStack() as stack:
        if create:
            root.mkdir(0o700, parents=True, exist_ok=True)
        stack.callback(os.close, outer := os.open(root, os.O_RDONLY | os.O_DIRECTORY))
        _require_private(outer, root)
        if create:
            with suppress(FileExistsError):
                os.mkdir(shard.name, 0o700, dir_fd=outer)
        stack.callback(os.close, inner := _open(outer, shard.name, os.O_RDONLY | os.O_DIRECTORY))
        _require_private(inner, shard)
        yield inner


def _open(folder: int, name: str, flags: int) -> int:
    # Without O_NONBLOCK, a pipe of that name would stop us for ever.
    return os.open(name, flags | os.O_NONBLOCK | os.O_NOFOLLOW, 0o600, dir_fd=folder)


def _private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _require_private(descriptor: int, folder: Path) -> None:
    if not _private(os.fstat(descriptor)):
        message = (
            f"eggtile keeps no cache in {folder}, which another user owns or can write to. "
            "Run `chmod go-w` on it, or set EGGTILE_CACHE_DIR to a new folder."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=1)  # from one place, so it shows once
        raise PermissionError(message)


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + b"\0" + data).digest()


def _room() -> int:
    return LIMIT_BYTES // _SHARDS


def _evict(shard: int) -> None:
    """Keep the newest files that fit, and none that a killed writer left."""
    files = []
    for name in filter(_OURS.fullmatch, os.listdir(shard)):
        with suppress(OSError):
            status = os.stat(name, dir_fd=shard, follow_symlinks=False)
            files.append((status.st_mtime, max(status.st_size, _LEAST_CHARGE), name))
    room = _room()
    for used, charge, name in sorted(files, reverse=True):
        abandoned = name.endswith(".part") and used < time.time() - _ABANDONED
        if not abandoned and charge <= _room():  # what can never fit must not push out the rest
            room -= charge
            if room >= 0:
                continue
        with suppress(OSError):
            os.unlink(name, dir_fd=shard)
