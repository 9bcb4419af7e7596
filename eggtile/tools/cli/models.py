"""An ONNX model's dimensions and inputs, from the words of a command line."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, InvalidValue
from eggtile.frontends.onnx.model import Model
from eggtile.ir.dims import names
from eggtile.ir.dtypes import kind
from eggtile.tools.cli import values


def imported(
    file: str, words: Sequence[str], pins: Sequence[str], filled: bool
) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """The model's outputs and, if `filled`, its inputs. Those that no word gives are random."""
    model, inputs = Model(file), {}
    dims = _pinned(model, pins)
    random = np.random.default_rng(0) if filled else None
    for name, word in _by_name(model, words).items():
        named: dict[int, str] = {}
        x = inputs[name] = _input(model, name, word, random, named)
        shape = tuple(named.get(axis, n) for axis, n in enumerate(np.shape(x)))
        model.check(name, shape)
        if (declared := model.inputs[name].shape) is None:
            model.inputs[name] = replace(model.inputs[name], shape=shape)
        for dim, n in zip(declared or (), shape, strict=False):
            if isinstance(dim, str) and dims.setdefault(dim, n) != n:
                raise InvalidValue(f"{dim} is given as {dims[dim]}, but is {n} in {name}")
    shapes = model.shapes(dims)
    if filled:
        if free := sorted({m for shape in shapes.values() for n in shape for m in names(n)}):
            flags = " ".join(f"--dim {name}=N" for name in free)
            raise InvalidValue(f"running {file} needs its sizes: give its inputs, or {flags}")
        for name in [name for name in shapes if name not in inputs]:
            word = f"{'x'.join(map(str, shapes[name]))}:{model.inputs[name].dtype.name}"
            inputs[name] = _input(model, name, word, random, {})
    return model.trace_with(shapes, {}), {name: inputs[name] for name in shapes if filled}


def _pinned(model: Model, pins: Sequence[str]) -> dict[str, int | str]:
    dims: dict[str, int | str] = {}
    for pin in pins:
        name, _, size = pin.rpartition("=")
        if not (name and size):
            raise InvalidValue(f"--dim takes NAME=SIZE, as in batch=8, not {pin!r}")
        if (name := model.dimensions.get(name, name)) in dims:
            raise InvalidValue(f"--dim gives {name} twice")
        dims[name] = int(size) if size.isdecimal() and len(size) < 20 else size
    return dims


def _by_name(model: Model, words: Sequence[str]) -> dict[str, str]:
    given: dict[str, str] = {}
    order = list(model.inputs)
    for position, word in enumerate(words):
        name, equals, rest = word.partition("=")
        if not equals:
            name, rest = order[position] if position < len(order) else "", word
        if name not in order or name in given:
            hint = f". For a dimension, write --dim {word}" if name in model.dimensions else ""
            takes = ", ".join(order) or "nothing"
            raise InvalidValue(f"{model.source.name} takes {takes}, each once; not {word}{hint}")
        given[name] = rest
    return given


def _input(
    model: Model, name: str, word: str, random: np.random.Generator | None, named: dict[int, str]
) -> Any:
    dtype = model.inputs[name].dtype
    x = values.value(word, random, named, dtype.name)
    if not isinstance(x, np.ndarray):
        return x
    if x.dtype != dtype:
        raise InvalidType(f"the input {name} must have dtype {dtype}, not {x.dtype}")
    if random and kind(dtype) in "iu" and not word.lower().endswith(".npy"):
        x %= 2  # 0 and 1 serve as masks, and as indices into any table
    return x
