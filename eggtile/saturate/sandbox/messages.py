"""What a child sends to its parent during one call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from eggtile.ir.own import Type


@dataclass(frozen=True)
class News:
    """Progress, for the call's overseer."""

    content: object


@dataclass(frozen=True)
class TypesWanted:
    """A question, which the parent answers: the result types of a user's operation on these."""

    operation: int  # its number in the conversation's pickler
    inputs: Sequence[Type]


@dataclass(frozen=True)
class Done:
    """The last message: what the call returned, or else what it raised."""

    result: Any = None
    error: Exception | None = None
