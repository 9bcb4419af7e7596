"""Putting files in a folder: all of them, or none."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from eggtile.errors import located
from eggtile.process.files import NotWritten
from eggtile.saving.export.text import BANNER

_TEXT = (".h", ".c", ".cu")


def write_all(folder: Path, files: Mapping[str, Iterable[bytes | memoryview]]) -> None:
    """The folder's other files stay, so several programs may share it."""
    try:
        with ExitStack() as undo:
            for missing in reversed([p for p in (folder, *folder.parents) if not p.exists()]):
                with suppress(FileExistsError):
                    missing.mkdir()
                    undo.callback(_remove_if_empty, missing)
            for name in files:
                _require_ours(folder / name)
            stage = Path(tempfile.mkdtemp(".part", ".eggtile-", folder))
            undo.callback(shutil.rmtree, stage, ignore_errors=True)
            for name, parts in files.items():
                with (stage / name).open("xb") as file:
                    file.writelines(parts)
            for name in files:
                if os.path.lexists(place := folder / name):
                    old = place.replace(stage / f"{name}.old")
                    undo.callback(old.replace, place)
                (stage / name).replace(place)
                undo.callback(place.unlink)
            undo.pop_all()
        shutil.rmtree(stage, ignore_errors=True)
    except NotWritten:
        raise
    except OSError as error:
        raise NotWritten(located(f"cannot export to {folder}: {error.strerror or error}")) from None


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _require_ours(path: Path) -> None:
    """A caller's own source may well be called model.c."""
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if path.suffix not in _TEXT or BANNER.encode() in file.read(len(BANNER) + 3):
                return
    advice = "Move it, or choose another name or folder."
    raise NotWritten(located(f"{path} is in the way, and is from no earlier export. {advice}"))
