"""Writing the files that a user asks for, whole or not at all."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from eggtile.errors import Error, InvalidType, InvalidValue, located


class NotWritten(Error, OSError):
    pass


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InvalidType(located(f"a path is needed, not {path!r}"))
    if "\0" in (name := os.fsdecode(path)):
        raise InvalidValue(located(f"{name!r} is no path"))
    return Path(name)


def write_text(path: Path, text: str) -> None:
    write(path, lambda file: file.write(text.encode("utf-8", "backslashreplace")))


def write(path: Path, fill: Callable[[BinaryIO], object]) -> None:
    """The file takes the place of `path` once it is complete. A pipe is written as it is."""
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                fill(file)
            return
        real = Path(os.path.realpath(path))
        part = real.with_name(f".eggtile-{os.urandom(8).hex()}.part")
        try:
            with part.open("xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(real, part)
                fill(file)
                file.flush()
                os.fsync(file.fileno())  # or a power cut could keep the name and lose the contents
            part.replace(real)
        finally:
            part.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise NotWritten(located(f"cannot write {path}: {error.strerror or error}")) from None
