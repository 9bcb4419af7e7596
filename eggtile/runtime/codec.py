"""`Compiled` as JSON-able data, for the cache and for saved programs.

It goes by the records' fields, so a new field needs nothing here, and a named dimension may stand
for any int.
"""

import base64
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from eggtile.backends import executable
from eggtile.extract.tune import Tuning
from eggtile.ir import serialize
from eggtile.ir.dtypes import BY_NAME
from eggtile.ir.graph import Graph
from eggtile.ir.sized import varies
from eggtile.loops.outcome import LoopOutcome
from eggtile.report import records
from eggtile.runtime import compiled
from eggtile.runtime.compiled import Compiled
from eggtile.saturate import phase
from eggtile.targets.target import Target, from_facts, to_facts

_RECORDS: dict[str, Any] = {
    name: kind
    for module in (executable, compiled, records, phase)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and kind.__module__ == module.__name__
} | {"Tuning": Tuning, "LoopOutcome": LoopOutcome}


def layout() -> dict[str, list[str]]:
    """The fields of each record."""
    return {name: _fields(kind) for name, kind in _RECORDS.items()}


def to_data(value: Any) -> Any:
    """A tuple becomes a list, and any other container a dict whose one key says what it was."""
    if (name := type(value).__name__) in _RECORDS:
        return {name: {field: to_data(getattr(value, field)) for field in _fields(type(value))}}
    if varies(value):
        return serialize.extent_to_data(value)
    match value:
        case tuple():
            return [*map(to_data, value)]
        case dict():
            return {"dict": {key: to_data(item) for key, item in value.items()}}
        case bytes():
            return {"bytes": base64.b64encode(value).decode()}
        case Graph():
            return {"graph": serialize.to_data(value)}
        case Target():
            return {"target": to_facts(value)}
    return {"dtype": value.name} if isinstance(value, np.dtype) else value


def from_data(data: Any) -> Compiled:
    """It raises a LookupError, a TypeError or a ValueError for data of another layout."""
    if not isinstance(value := _decode(data), Compiled):
        raise TypeError("this is not a compiled program")
    return value


def _decode(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(map(_decode, data))
    if not isinstance(data, dict):
        return data
    ((kind, value),) = data.items()
    match kind:
        case "sum":
            return serialize.extent_from_data(data)
        case "dict":
            return {key: _decode(item) for key, item in value.items()}
        case "bytes":
            return base64.b64decode(value)
        case "graph":
            return serialize.from_data(value)
        case "target":
            return from_facts(value)
        case "dtype":
            return BY_NAME[value]
    return _RECORDS[kind](**{field: _decode(value[field]) for field in value})


def _fields(kind: Any) -> list[str]:
    return [f.name for f in fields(kind)] if is_dataclass(kind) else list(kind._fields)
