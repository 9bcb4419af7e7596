"""The cache's files: bytes by name, private to the user, checksummed and bounded in size.

Any process may read, write or evict at any time, with no lock. Whatever goes wrong is a miss.
"""

import hashlib
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

import platformdirs

LIMIT_BYTES = 256 << 20

# Names are hashed over subfolders, each with an equal part of the limit, so that a write has only
# one of them to look through. A least charge for each file bounds how many it finds there.
_SHARDS = 16
_LEAST_CHARGE = 16 << 10
_OURS = re.compile(r"[0-9a-f]{64}\.(eggtile|[0-9a-f]{16}\.part)")
_CHECKSUM_BYTES = 32


def read(name: str) -> bytes | None:
    path = _path(name)
    try:
        # Without O_NONBLOCK, a pipe of that name would stop us for ever.
        with open(path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)) as file:
            if not _trusted(os.fstat(file.fileno())):
                return None
            checksum, data = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(name, data):
        return None
    with suppress(OSError):
        os.utime(path)  # eviction goes by the time of last use
    return data


def write(name: str, data: bytes) -> None:
    path = _path(name)
    part = path.with_suffix(f".{os.urandom(8).hex()}.part")
    with suppress(OSError):
        path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        try:
            with open(part, "xb", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                file.write(_checksum(name, data) + data)
            part.replace(path)
        finally:
            part.unlink(missing_ok=True)
        _evict(path.parent)


def _path(name: str) -> Path:
    folder = os.environ.get("EGGTILE_CACHE_DIR") or platformdirs.user_cache_dir("eggtile")
    digest = hashlib.sha256(name.encode()).hexdigest()
    return Path(os.path.expanduser(folder), f"{int(digest, 16) % _SHARDS:x}", f"{digest}.eggtile")


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + b"\0" + data).digest()


def _trusted(status: os.stat_result) -> bool:
    """The files hold machine code, so only those that nobody else could have written count."""
    return (
        stat.S_ISREG(status.st_mode)
        and status.st_uid == os.geteuid()
        and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        and status.st_size <= LIMIT_BYTES
    )


def _evict(shard: Path) -> None:
    """Keep the newest files that fit. What a killed writer left goes the same way."""
    files = []
    with os.scandir(shard) as entries:
        for entry in entries:
            if _OURS.fullmatch(entry.name):
                with suppress(OSError):
                    status = entry.stat()
                    files.append((status.st_mtime_ns, status.st_size, entry.path))
    room = LIMIT_BYTES // _SHARDS
    for _, size, path in sorted(files, reverse=True):
        charge = max(size, _LEAST_CHARGE)
        if charge <= LIMIT_BYTES // _SHARDS:  # one that can never fit must not push out the rest
            room -= charge
            if room >= 0:
                continue
        with suppress(OSError):
            os.unlink(path)
