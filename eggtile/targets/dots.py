"""Dot instructions, which multiply narrow numbers and add them up a few at a time.

It takes a `[[dots]]` table of a machine's file, and gives a `DotInstruction`. Each lane of the
accumulator c takes a *group* of products: with a group of 4, lane j of `c[j] += a[j, k] * b[j, k]`
gains `a[4*j] * b[4*j] + ... + a[4*j + 3] * b[4*j + 3]`. The architecture's own file, such as
`x86.toml`, has those that all its machines may use if they have the features.
"""

import re
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from numbers import Real
from typing import Any, NamedTuple

from eggtile.errors import InvalidType, InvalidValue


class _Form(NamedTuple):
    accumulates: bool  # whether it takes c, as its first operand
    rows: int  # of a that meet each column of b


_MEANINGS = {
    "c[j] += a[j, k] * b[j, k]": _Form(True, 1),
    "c[j] = a[j, k] * b[j, k]": _Form(False, 1),
    "c[i, j] += a[i, k] * b[j, k]": _Form(True, 2),
}
ACCUMULATOR_BYTES = 4
_OPERANDS = {"int32": ("int8", "uint8", "int16", "uint16"), "float32": ("bfloat16", "float16")}
_ALSO_HELD = {"int16": ("int8", "uint8"), "uint16": ("uint8",)}
_MATRIX_BYTES = 16  # of the one vector that is a square of two rows


@dataclass(frozen=True)
class DotInstruction:
    name: str
    meaning: str  # summed over k, which counts through the group
    operands: tuple[str, str]  # the dtypes of a and b
    accumulator: str  # that of c. Integers wrap.
    group: int
    vector_bytes: int
    rate: float  # how many run in the time of one FMA
    features: tuple[str, ...] = ()  # that it needs
    intrinsic: str = ""  # LLVM's; with none, the meaning is spelled out in plain vector code

    @property
    def accumulates(self) -> bool:
        return _MEANINGS[self.meaning].accumulates

    @property
    def rows(self) -> int:
        return _MEANINGS[self.meaning].rows

    @property
    def lanes(self) -> int:
        """Of the accumulator."""
        return self.vector_bytes // ACCUMULATOR_BYTES

    @property
    def itemsize(self) -> int:
        """Of an operand."""
        return 1 if self.operands[0].endswith("8") else 2

    @property
    def speedup(self) -> float:
        """Its multiplications in a given time, over those of float32's FMA."""
        return self.rate * self.group

    @property
    def math(self) -> str:
        """Its class. Those on floats flush subnormal numbers, and round in ways of their own."""
        return "exact" if self.accumulator == "int32" else "fast"

    @property
    def factors(self) -> list[tuple[str, str]]:
        """The dtypes of the two factors of each product that it can take, in either order."""
        pairs = [(x, y) for x in _held(self.operands[0]) for y in _held(self.operands[1])]
        return list(dict.fromkeys([*pairs, *((y, x) for x, y in pairs)]))

    def swaps(self, first: str, second: str) -> bool:
        """Whether, of factors of these dtypes, the first must be b."""
        return first not in _held(self.operands[0]) or second not in _held(self.operands[1])


def _held(dtype: str) -> tuple[str, ...]:
    return (dtype, *_ALSO_HELD.get(dtype, ()))


def checked_dot(table: object) -> DotInstruction:
    """All but its features and its intrinsic, which only LLVM can judge."""
    given = vars(table) if isinstance(table, DotInstruction) else table
    if not isinstance(given, Mapping):
        raise InvalidType(f"each of dots is a table, written [[dots]], not {table!r}")
    name = given.get("name")
    if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+", name, re.ASCII)):
        raise InvalidValue(f'a dot instruction needs a name, such as "sdot", not {name!r}')
    defaults = {field.name: field.default for field in fields(DotInstruction)}
    entry: dict[str, Any] = defaults | dict(given)

    def require(key: str, is_valid: object, wanted: str) -> None:
        if not is_valid:
            found = "it has none" if entry[key] is MISSING else f"not {entry[key]!r}"
            raise InvalidValue(f"the dot instruction {name}: {key} must be {wanted}, {found}")

    def one_of(key: str, known: list[Any]) -> Any:
        is_known = any(type(entry[key]) is type(x) and entry[key] == x for x in known)
        require(key, is_known, " or ".join(map(repr, known)))
        return entry[key]

    for key in entry.keys() - defaults.keys():
        listed = ", ".join(defaults)
        raise InvalidValue(
            f"the dot instruction {name}: unknown key {key!r}. Choose from {listed}."
        )
    rows = _MEANINGS[one_of("meaning", list(_MEANINGS))].rows
    narrow, operands = _OPERANDS[one_of("accumulator", list(_OPERANDS))], entry["operands"]
    is_pair = _are_words(operands) and len(operands) == 2 and set(operands) <= set(narrow)
    is_pair = is_pair and operands[0].endswith("8") == operands[1].endswith("8")
    require("operands", is_pair, f"two dtypes of one size among {', '.join(narrow)}")
    one_of("vector_bytes", [16, 32, 64] if rows == 1 else [_MATRIX_BYTES])
    rate, intrinsic = entry["rate"], entry["intrinsic"]
    is_number = isinstance(rate, Real) and not isinstance(rate, bool)
    require("rate", is_number and 0 < rate < 2**16, "a positive number")
    require("features", _are_words(entry["features"]), "a list of names")
    is_name = isinstance(intrinsic, str) and re.fullmatch(r"(llvm\.[\w.]+)?", intrinsic, re.ASCII)
    require("intrinsic", is_name, 'a name that starts with "llvm."')
    entry |= {
        "operands": tuple(operands),
        "features": tuple(entry["features"]),
        "rate": float(rate),
    }
    dot = DotInstruction(**entry)
    one_of("group", [rows * ACCUMULATOR_BYTES // dot.itemsize])  # which fills the operands
    return dot


def _are_words(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(word, str) for word in value)
