"""Arguments and results: trees of tuples, lists, dicts and records, or of their stand-ins."""

import dataclasses
import types
from collections.abc import Callable, Mapping
from typing import Any

from eggtile.ir.limits import MAX_NESTING, too_deep


def map_tree(function: Callable[[Any, str], Any], tree: Any, name: str = "", depth: int = 0) -> Any:
    """The tree with `function(leaf, name)` for each leaf, named like "params.w.0"."""
    if depth > MAX_NESTING:
        raise too_deep()
    if isinstance(tree, dict):
        return {k: map_tree(function, x, f"{name}.{k}", depth + 1) for k, x in tree.items()}
    if isinstance(tree, tuple | list):
        items = [map_tree(function, x, f"{name}.{i}", depth + 1) for i, x in enumerate(tree)]
        return items if isinstance(tree, list) else tuple.__new__(type(tree), items)
    if is_record(tree):
        return with_fields(tree.__class__, map_tree(function, fields(tree), name, depth))
    return function(tree, name)


def map_result(function: Callable[[Any], Any], tree: Any) -> Any:
    """`map_tree` for what a library gives. A tuple of SciPy's may have attributes too."""
    if isinstance(tree, tuple):
        made = tuple.__new__(type(tree), [map_result(function, x) for x in tree])
        if hasattr(tree, "__dict__"):
            vars(made).update(map_result(function, vars(tree)))
        return made
    if isinstance(tree, list):
        return [map_result(function, x) for x in tree]
    if isinstance(tree, dict):
        return {key: map_result(function, x) for key, x in tree.items()}
    if is_record(tree):
        return with_fields(tree.__class__, map_result(function, fields(tree)))
    return function(tree)


def tree_leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_tree(lambda leaf, _: found.append(leaf), tree)
    return found


def is_record(value: object) -> bool:
    """Whether it is an object that is no more than its attributes."""
    return value.__class__ is types.SimpleNamespace or dataclasses.is_dataclass(type(value))


def fields(record: Any) -> dict[str, Any]:
    declared = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    found = {f.name: getattr(record, f.name) for f in declared if hasattr(record, f.name)}
    return found | {name: getattr(record, name) for name in getattr(record, "__dict__", ())}


def with_fields(kind: Any, values: Mapping[str, Any]) -> Any:
    """A record of this type. It is not initialised again, which could change the values."""
    record = types.SimpleNamespace() if kind is types.SimpleNamespace else object.__new__(kind)
    for name, value in values.items():
        object.__setattr__(record, name, value)
    return record
