"""Named dimensions as users write them: "past + seq", and which axes of an argument vary."""

import ast
import inspect
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eggtile.errors import InvalidAxis, InvalidType, InvalidValue, located
from eggtile.ir.dims import Dim, Polynomial, named
from eggtile.ir.limits import MAX_CHARACTERS, within

_OPERATORS: dict[type, Callable[[Any, Any], Polynomial]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def parse(text: str) -> Polynomial:
    def value(node: ast.expr) -> Polynomial:
        match node:
            case ast.Name(name):
                return named(name)
            case ast.Constant(number) if type(number) is int:
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
        raise SyntaxError

    within(len(text), MAX_CHARACTERS, "a dimension is written in {} characters", "Shorten it.")
    try:
        return value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError, RecursionError, MemoryError):
        raise InvalidValue(
            located(
                f"{text!r} is not a dimension. Write names that Python allows and integers, "
                "with + - * // and brackets."
            )
        ) from None


class Varying:
    """`jit`'s `dims`. A key is a parameter or a path into one, and covers all the arrays in it."""

    def __init__(self, dims: Any) -> None:
        if not isinstance(dims, Mapping) or not all(isinstance(key, str) for key in dims):
            raise InvalidType(
                located(f"dims maps parameters' names to axes, as in {_EXAMPLE}; not {dims!r}")
            )
        self.axes = {key: _axes(key, given) for key, given in dims.items()}
        # As plain data, which is what a pickle holds.
        self.given = {k: dict(v) if isinstance(v, Mapping) else tuple(v) for k, v in dims.items()}

    def check_parameters(self, fn: Callable[..., Any]) -> None:
        try:
            parameters = inspect.signature(fn).parameters
        except (TypeError, ValueError):  # some functions written in C have no signature
            return
        kinds = {p.kind for p in parameters.values()}
        for name in (key.partition(".")[0] for key in self.axes):
            p = parameters.get(name)
            extra = inspect.Parameter.VAR_POSITIONAL in kinds and re.fullmatch(r"arg\d+", name)
            if p and p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
                raise InvalidValue(
                    located(
                        f"dims cannot name {p}. Name each of its arguments: by its keyword, "
                        'or by its position in the call as "arg0", "arg1", ...'
                    )
                )
            if not (p or extra or inspect.Parameter.VAR_KEYWORD in kinds):
                raise InvalidValue(
                    located(f"dims names {name!r}, but the parameters are {', '.join(parameters)}")
                )

    def key(self, path: str) -> str | None:
        """The longest key that covers the array at this path."""
        keys = (key for key in self.axes if f"{path}.".startswith(f"{key}."))
        return max(keys, key=len, default=None)

    def shape(self, path: str, actual: Sequence[int]) -> tuple[Any, ...]:
        """The shape that the array is traced with."""
        shape: list[Polynomial] = list(actual)
        if (key := self.key(path)) is None:
            return tuple(shape)
        axes, ranks = self.axes[key]
        if len(shape) not in ranks:
            raise InvalidValue(
                located(f"dims gives {key!r} {ranks[0]} axes, but {path!r} has shape {actual}")
            )
        for axis, n in axes.items():
            if not -len(shape) <= axis < len(shape):
                raise InvalidAxis(
                    located(f"dims names axis {axis} of {key!r}, but {path!r} has shape {actual}")
                )
            if axes.get(axis + len(shape), n) != n:
                raise InvalidValue(located(f"dims gives axis {axis} of {path!r} two names"))
            shape[axis] = n
        return tuple(shape)


_EXAMPLE = '{"x": ("batch", None), "y": {0: "batch"}}'
_ANY_RANK = 65


def _axes(key: str, given: Any) -> tuple[dict[int, Dim], range]:
    """The named axes, and the ranks that the array may have."""
    if isinstance(given, tuple | list):
        count, dots = len(given), [i for i, n in enumerate(given) if n is ...]
        ranks = range(count - 1, _ANY_RANK) if dots else range(count, count + 1)
        split = dots[0] if dots else count
        # Axes after the `...` count from the end.
        given = {i if i < split else i - count: n for i, n in enumerate(given) if i != split}
    else:
        ranks = range(_ANY_RANK)
    if not isinstance(given, Mapping) or not all(type(axis) is int for axis in given):
        raise InvalidType(
            located(f"dims[{key!r}] must be a tuple or a dict of axes, as in {_EXAMPLE}")
        )
    axes = {}
    for axis, text in given.items():
        if isinstance(text, str) and isinstance(n := parse(text), Dim):
            axes[axis] = n
        elif text is not None:
            raise InvalidType(
                located(f"dims[{key!r}] has {text!r}. Give a name, or None for a fixed axis.")
            )
    return axes, ranks
