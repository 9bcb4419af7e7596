"""The file of a saved program: a ZIP archive, whose checksums cover every member.

program.json       what the program means (description.py), which every later release reads
constants/N.bin    the elements of its Nth constant: little-endian, in row-major order
code.json          its machine code, which only a release of the same ABI reads
"""

import hashlib
import json
import operator
import os
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from eggtile.errors import Error, InvalidValue, OutOfMemory, Unsupported, located
from eggtile.ir.dtypes import NDArray
from eggtile.ir.sized import all_fixed
from eggtile.ir.tensor import Tensor
from eggtile.runtime import codec, memory
from eggtile.runtime.compiled import Compiled

# Raise it when program.json gains something that an earlier release would misread, such as a row of
# the op table. That member keeps its name, its compression, and its "format" and "version". A file
# has the least version that can hold its program, which `description.version` gives.
VERSION = 3
# Raise it when saved code should no longer run: when the calling convention, the meaning of a field
# of `Compiled` or the keys of its report change, or when a miscompile is mended. New or renamed
# fields are noticed without it.
ABI = 2

_FORMAT = "eggtile program"
_CHUNK = 1 << 18  # stays in cache between being read, summed and copied
# A JSON member unpacks to at most so many bytes, and so many times the file's size more. The
# quickest level of deflation, which is what we write, never gains that much.
_UNPACKED, _INFLATION = 16 << 20, 256

assert sys.byteorder == "little"


class NotRead(Error, OSError):
    pass


class NotFound(NotRead, FileNotFoundError):
    pass


def write(
    file: IO[bytes], description: dict[str, Any], constants: Iterable[NDArray], compiled: Compiled
) -> None:
    """The same program always gives the same bytes. The description starts with its version."""
    program = _json({"format": _FORMAT, **description})
    code = _json({"valid_for": _validity(program), "compiled": codec.to_data(compiled)})
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_member("program.json"), program, zipfile.ZIP_DEFLATED, 1)
        archive.writestr(_member("code.json"), code, zipfile.ZIP_DEFLATED, 1)
        for n, value in enumerate(constants):
            with archive.open(_member(f"constants/{n}.bin", value.nbytes), "w") as member:
                member.write(np.ascontiguousarray(value).reshape(-1).view("uint8").data)


class Reader:
    """An open file. Use it within `reading`, which turns its failures into errors of ours."""

    def __init__(self, archive: zipfile.ZipFile, name: str, size: int) -> None:
        self._archive, self._longest = archive, _UNPACKED + _INFLATION * size
        self._program = self._whole("program.json")
        self.description: dict[str, Any] = json.loads(self._program)
        if self.description.pop("format") != _FORMAT:
            raise ValueError("its program.json is of another kind")
        if (version := self.description.pop("version")) > VERSION:
            raise Unsupported(
                located(
                    f"{name} has format {version}, and this eggtile reads up to {VERSION}. "
                    "Upgrade eggtile."
                )
            )

    def code(self) -> Compiled | None:
        """None if it was made for another ABI, or another program.json."""
        data = json.loads(self._whole("code.json"))
        if data["valid_for"] != _validity(self._program):
            return None
        try:
            return codec.from_data(data["compiled"])
        except (LookupError, TypeError, ValueError):  # such as a target that lacks a new fact
            return None

    def constants(self, tensors: Iterable[Tensor]) -> Iterator[NDArray]:
        for n, t in enumerate(tensors):
            info = self._info(f"constants/{n}.bin")
            if info.file_size != t.nbytes:
                raise ValueError(f"{info.filename} has {info.file_size} bytes, not {t.nbytes}")
            value = memory.aligned(all_fixed(t.shape), t.dtype)
            room = value.reshape(-1).view("uint8").data
            with self._archive.open(info) as member:
                for start in range(0, value.nbytes, _CHUNK):
                    room[start : start + _CHUNK] = member.read(_CHUNK)
            yield value

    def _whole(self, name: str) -> bytes:
        if (size := (info := self._info(name)).file_size) > self._longest:
            raise ValueError(f"{name} unpacks to {size:,} bytes, over the limit, {self._longest:,}")
        with self._archive.open(info) as member:  # `read()` would inflate past the stated size
            return member.read(size)

    def _info(self, name: str) -> zipfile.ZipInfo:
        """Other methods of compression cannot be unpacked a little at a time."""
        info = self._archive.getinfo(name)
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is neither stored nor deflated")
        return info


@contextmanager
def reading(file: str | IO[bytes], name: str) -> Iterator[Reader]:
    try:
        opened = open(file, "rb") if isinstance(file, str) else file  # noqa: SIM115
    except OSError as error:
        kind = NotFound if isinstance(error, FileNotFoundError) else NotRead
        raise kind(located(f"cannot read {name}: {error.strerror}")) from None
    try:
        with opened, zipfile.ZipFile(opened) as archive:
            yield Reader(archive, name, opened.seek(0, os.SEEK_END))
    except (Unsupported, OutOfMemory):
        raise
    except MemoryError:
        raise OutOfMemory(located(f"there is no memory to read {name}")) from None
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),  # of the archive
        *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError),  # of its contents
    ) as error:
        what = f"{name} is damaged, or is not a program that eggtile saved"
        raise InvalidValue(located(f"{what} ({error}). Copy or save it again.")) from None


def _validity(program: bytes) -> dict[str, Any]:
    return {"abi": ABI, "layout": codec.layout(), "program": hashlib.sha256(program).hexdigest()}


def _json(data: object) -> bytes:
    return json.dumps(data, default=operator.index).encode()


def _member(name: str, size: int = 0) -> zipfile.ZipInfo:
    info = zipfile.ZipInfo(name)  # with a fixed date
    info.file_size, info.external_attr = size, 0o644 << 16  # the size decides on 64-bit headers
    return info
