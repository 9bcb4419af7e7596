"""The user's Python files: loading them, and reporting what goes wrong in them."""

import difflib
import os
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from eggtile.errors import Error, InvalidValue
from eggtile.operation import Operation

_PACKAGES = Path(__file__).parents[1], Path(os.__file__).parent, Path(np.__file__).parents[1]
_NOT_THEIRS = ("<", *(f"{folder}{os.sep}" for folder in _PACKAGES))


class UsersError(Error):
    """An exception in the user's own code."""


@contextmanager
def their_code(file: str) -> Iterator[None]:
    """Turn an exception into an `Error` at the last of the user's lines that it passed through.

    Those are in `file`, or in no installed package. One that passed through none is our fault, and
    keeps its traceback.
    """
    try:
        yield
    except (Error, BrokenPipeError):
        raise
    except (Exception, SystemExit) as error:
        places = [
            f"{os.path.basename(frame.filename)}:{frame.lineno}"
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == os.path.abspath(file) or not frame.filename.startswith(_NOT_THEIRS)
        ]
        if not places:
            raise
        raise UsersError(f"{places[-1]}: {type(error).__name__}: {error}") from None


def load(file: str) -> types.ModuleType:
    """Run a file as a module, once. It can import its neighbours, as a script can."""
    path = Path(os.path.abspath(file))
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") == str(path):
            return module
    try:
        code = compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
    except OSError as error:
        raise InvalidValue(f"cannot read {file}: {error.strerror}") from None
    except SyntaxError as error:
        raise UsersError(f"{file}:{error.lineno or 1}: SyntaxError: {error.msg}") from None
    except ValueError as error:
        raise UsersError(f"{file} is not Python: {error}") from None
    name = path.stem
    while name in sys.modules:
        name += "_"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))
    with their_code(file):
        exec(code, vars(module))
    return module


def function(spec: str) -> tuple[str, Callable[..., Any]]:
    """The file and the function that `file.py:function` names. The name may have dots."""
    file, _, name = spec.rpartition(":")
    if not (file and name):
        raise InvalidValue(f"name the function as file.py:function, not as {spec}")
    found: Any = load(file)
    for part in name.split("."):
        with their_code(file):
            if not hasattr(found, part):
                nearest = difflib.get_close_matches(part, dir(found), 1)
                hint = "".join(f"; try {other}" for other in nearest)
                raise InvalidValue(f"{file} has no function {name}{hint}")
            found = getattr(found, part)
    if not callable(found):
        raise InvalidValue(f"{name} in {file} is no function, but of type {type(found).__name__}")
    return file, found


def operations(files: Iterable[str]) -> list[Operation]:
    """Each `Operation` that these files bind to a name."""
    found: list[Operation] = []
    for file in files:
        if not (defined := [v for v in vars(load(file)).values() if isinstance(v, Operation)]):
            raise InvalidValue(f"{file} defines no eggtile.Operation")
        found += defined
    return list(dict.fromkeys(found))
