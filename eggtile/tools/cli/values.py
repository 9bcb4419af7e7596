"""A function's arguments, from the words of a command line."""

import ast
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from eggtile.errors import InvalidValue, OutOfMemory
from eggtile.frontends.declarations import parse
from eggtile.ir.dims import Dim
from eggtile.ir.dtypes import BY_NAME, DType, NDArray, kind
from eggtile.ir.limits import MAX_RANK
from eggtile.runtime.memory import shortage

_SHAPE = re.compile(r"(\d{1,18}(?:x\d{1,18})+|(?:\d{1,18})?(?=:))(?::(.*))?", re.A)
_LISTED = re.compile(r"([^:]*,[^:]*|[^\W\d]\w*(?=:))(?::(.*))?")  # batch,768 or n:int32
_USAGE = "a shape (1024x768, 1024x768:float16, 768:float32, batch,768), a .npy file or a number"
_INTEGERS = 10  # random ones lie below this, so that they can serve as indices
_STAND_IN = 2  # the length of a named axis, in the array that stands for it


class Arguments(NamedTuple):
    args: list[Any]
    kwargs: dict[str, Any]
    axes: dict[int | str, dict[int, str]]  # the named ones, by an argument's position or name


def arguments(words: Sequence[str], filled: bool) -> Arguments:
    """Arrays of the given shapes hold random data if `filled`, and else take no memory."""
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    axes: dict[int | str, dict[int, str]] = {}
    for position, word in enumerate(words):
        name, equals, rest = word.partition("=")
        random = np.random.default_rng(position) if filled else None
        if not (equals and name.isidentifier()):
            if kwargs:
                raise InvalidValue(f"{word} follows an argument that has a name; give it one too")
            args.append(value(word, random, axes.setdefault(position, {})))
        elif name in kwargs:
            raise InvalidValue(f"the argument {name} is given twice")
        else:
            kwargs[name] = value(rest, random, axes.setdefault(name, {}))
    return Arguments(args, kwargs, {key: named for key, named in axes.items() if named})


def value(
    word: str, random: np.random.Generator | None, named: dict[int, str], default: str = "float32"
) -> Any:
    """Axes that have names are added to `named`. `default` is the dtype of a bare shape."""
    if word.lower().endswith(".npy"):
        return _read(word, mapped=random is None)
    if spelled := _SHAPE.fullmatch(word):
        shape = tuple(map(int, filter(None, spelled[1].split("x"))))
    elif spelled := _LISTED.fullmatch(word):
        sizes = spelled[1].removesuffix(",").split(",")
        named |= {n: x for n, x in enumerate(sizes) if not re.fullmatch(r"0|[1-9][0-9]*", x)}
        if not all(isinstance(parse(text), Dim) for text in named.values()):
            raise InvalidValue(f"cannot read the shape {word}; each axis is a number or has a name")
        if named and random:
            raise InvalidValue(f"running needs numbers in place of the names in {word}")
        shape = tuple(_STAND_IN if n in named else int(x[:20]) for n, x in enumerate(sizes))
    if spelled:
        if (dtype := BY_NAME.get(default if spelled[2] is None else spelled[2])) is None:
            raise InvalidValue(f"{word} has no dtype that is known: {', '.join(BY_NAME)}")
        if len(shape) > MAX_RANK or math.prod(filter(None, shape)) * dtype.itemsize >= 2**62:
            raise InvalidValue(f"the shape {word} is too large, or has over {MAX_RANK} axes")
        if random is None:
            with suppress(MemoryError):
                return np.empty(shape, dtype)  # its pages are never touched
            return np.broadcast_to(np.zeros((), dtype), shape)
        if lack := shortage(math.prod(shape) * (dtype.itemsize + 4)):
            raise OutOfMemory(f"cannot make an array of {word}: {lack}")
        return _random(shape, dtype, random)
    with suppress(ValueError, SyntaxError):
        if isinstance(number := ast.literal_eval(word), int | float):
            return number
    if word.lstrip("+-") in ("inf", "nan") and len(word) < 5:
        return float(word)
    raise InvalidValue(f"cannot read the argument {word!r}; give {_USAGE}")


def _random(shape: tuple[int, ...], dtype: DType, random: np.random.Generator) -> NDArray:
    if kind(dtype) == "f":
        drawn = random.standard_normal(shape, "float64" if dtype.itemsize == 8 else "float32")
        return np.asarray(drawn).astype(dtype, copy=False)
    return np.asarray(random.integers(0, 2 if kind(dtype) == "b" else _INTEGERS, shape, dtype))


def _read(file: str, mapped: bool) -> NDArray:
    try:
        with open(file, "rb") as opened:
            if opened.read(len(np.lib.format.MAGIC_PREFIX)) != np.lib.format.MAGIC_PREFIX:
                raise InvalidValue(f"{file} is not in the format that np.save writes")
        array = np.load(file, "c" if mapped else None, allow_pickle=False)
    except InvalidValue:
        raise
    except OSError as error:
        raise InvalidValue(f"cannot read {file}: {error.strerror or error}") from None
    except Exception as error:  # NumPy's reader raises many kinds for a damaged header
        objects = "object" in str(error).lower()
        cause = "it holds pickled objects, which are never loaded" if objects else error
        raise InvalidValue(f"cannot read {file}: {cause}") from None
    if array.dtype.name not in BY_NAME:
        raise InvalidValue(f"{file} holds {array.dtype}, and not one of {', '.join(BY_NAME)}")
    return np.asarray(array, array.dtype.newbyteorder("="))
