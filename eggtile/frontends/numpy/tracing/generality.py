"""What calls that differ only in the sizes of their named axes have in common."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue, located
from eggtile.frontends.declarations import Varying
from eggtile.frontends.numpy.tracing.arguments import describe, map_tree, memory_order
from eggtile.frontends.numpy.tracing.calls import parameter_names
from eggtile.ir.binding import bind
from eggtile.ir.indexmap import Shape


def generalise(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], varying: Varying
) -> tuple[Hashable, dict[str, int]]:
    """The key of the trace that serves this call, and the size of each name."""
    declared: dict[str, Shape] = {}
    given: dict[str, Shape] = {}
    paths: list[str] = []

    def general(leaf: Any, path: str) -> Any:
        paths.append(path)
        if not isinstance(leaf, np.ndarray):
            return leaf
        shape = varying.shape(path, leaf.shape)
        while path in declared:
            path += "'"
        declared[path], given[path] = shape, leaf.shape
        return np.ndarray, leaf.dtype, str(shape), memory_order(leaf)

    named = [*zip(parameter_names(fn, len(args)), args, strict=True), *kwargs.items()]
    trees = [map_tree(general, value, name) for name, value in named]
    for key in varying.axes:
        # An argument that is left out, or is None, is no mistake.
        root, inside, _ = key.partition(".")
        related = (f"{a}.".startswith(f"{b}.") for p in paths for a, b in [(p, key), (key, p)])
        if inside and any(path.startswith(f"{root}.") for path in paths) and not any(related):
            listed = ", ".join(path for path in paths if path.startswith(f"{root}."))
            raise InvalidValue(located(f"dims names {key!r}, but the call has only {listed}"))
    return (describe(trees, []), tuple(kwargs)), bind(declared, given)
