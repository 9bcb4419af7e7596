"""Writing CUDA C as indented text, with named values."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from eggtile.ir.dtypes import DType

_TYPES = {
    "bool": "bool", "float32": "float", "float64": "double", "float16": "f16", "bfloat16": "bf16",
}  # fmt: skip


def c_type(dtype: DType) -> str:
    """The 16-bit floats are their bits: `f16` and `bf16` are both `u16`."""
    return _TYPES.get(dtype.name) or f"{dtype.kind}{8 * dtype.itemsize}"


class Value(NamedTuple):
    text: str  # a name, a literal or an element of an array: cheap to repeat, and of exactly
    dtype: DType  # this type


class Unit:
    """A source file. `definitions` has its functions and tables by name, each before its users."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}


class Writer:
    """The body of one function."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self._lines: list[str] = []
        self._depth = 1
        self._names: Counter[str] = Counter()

    def name(self, hint: str) -> str:
        """A new name. It ends in a number, so that it is no keyword or function."""
        stem = re.sub(r"[^A-Za-z0-9]+", "_", hint).strip("_").rstrip("0123456789_") or "t"
        self._names[stem] += 1
        return f"{stem}_{self._names[stem]}"

    def line(self, text: str = "") -> None:
        self._lines.append("  " * self._depth + text if text else "")

    def let(self, dtype: DType, expression: str, hint: str = "t") -> Value:
        name = self.name(hint)
        self.line(f"{c_type(dtype)} {name} = {expression};")
        return Value(name, dtype)

    def take(self, value: Value) -> str:
        """The text for a value's only use: if it was named just now, its expression instead."""
        head = f"{'  ' * self._depth}{c_type(value.dtype)} {value.text} = "
        if self._lines and self._lines[-1].startswith(head):
            return self._lines.pop().removeprefix(head).removesuffix(";")
        return value.text

    @contextmanager
    def block(self, head: str = "", tail: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}" + tail)

    def text(self) -> str:
        return "\n".join(self._lines)
