"""A value that is one of several unlike things, such as a position or else None.

It can be kept, returned, and tested by `is`, `==` or its truth. Before anything else is done with
it, `splitting.py` has to give each of those things a way of its own.
"""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NoReturn

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.heap import UNBOUND
from eggtile.frontends.numpy.arrays.proxies import IN_PLACE, Choice
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control.kinds import described
from eggtile.ir.tensor import Map, Scalar, Tensor


class OneOf(Choice):
    __slots__ = ()

    def _map(self, function: Callable[[Any], Any]) -> "OneOf":
        return OneOf(self._way, [*map(function, self._options)])

    def __eq__(self, other: Any) -> Any:
        return self._map(lambda option: option == other)

    def __ne__(self, other: Any) -> Any:
        return self._map(lambda option: option != other)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        loops, what = current().loops, " or ".join(dict.fromkeys(map(described, options_of(self))))
        if not loops.lessons.splits_early:
            loops.lessons.splits_early = loops.has_learnt = True
        raise Unsupported(
            located(
                f"this uses a value which is {what}, as the data decides. Test which it is "
                "first, or give it one shape and dtype on every way."
            )
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


_USES = (
    "bool hash repr format array len iter contains getitem setitem delitem index float call "
    "lt le gt ge neg pos abs invert round"
)
for _name in (*_USES.split(), *(side + name for name in IN_PLACE for side in ("", "r"))):
    setattr(OneOf, f"__{_name}__", OneOf._refuse)


def options_of(value: Any) -> Iterator[Any]:
    """All that it may be."""
    if type(value) is OneOf:
        for option in value._options:
            yield from options_of(option)
    else:
        yield value


def formula_of(way: Tensor) -> Hashable:
    """Two numbers of options are equal if their formulas are. Tensors compare by identity."""
    return (way.op, *map(formula_of, way.args)) if isinstance(way.op, Map | Scalar) else way


def may_be_unassigned(value: Any) -> bool:
    """Only of a `OneOf`. No code of the function's may be given one of these."""
    return type(value) is OneOf and any(option is UNBOUND for option in options_of(value))
