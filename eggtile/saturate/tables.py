"""A saturated e-graph as plain tables, in which to look for why a rule found no match."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from eggtile.ir.forms import Forms
from eggtile.ir.graph import Graph
from eggtile.ir.tensor import Tensor
from eggtile.saturate.engine import Engine
from eggtile.saturate.enodes import tensor_numbers
from eggtile.saturate.sorts import BASE_SORTS


@dataclass(frozen=True, eq=False)
class EClass:
    """A set of equal terms. If they are tensors, `tensor` is the oldest."""

    tensor: Tensor | None
    derived: bool = False  # whether a rule made it, and the program has none of its terms


class Tables:
    """A row holds a table's arguments and then its result, as numbers, strings and `EClass`es."""

    def __init__(self, engine: Engine, tensors: Sequence[EClass]) -> None:
        """`tensors` has one for each class of tensors, from the oldest class to the newest."""
        self._engine = engine
        classes = tensor_numbers(engine)
        self._classes = {("Tensor", c): t for c, t in zip(classes, tensors, strict=True)}
        self._rows: dict[str, list[tuple[Any, ...]]] = {}

    @staticmethod
    def of_algebra(engine: Engine, forms: Forms) -> "Tables":
        oldest = [members[0] for members in forms.classes]
        return Tables(engine, [EClass(form.tensor, derived=not form.written) for form in oldest])

    @staticmethod
    def of_schedules(engine: Engine, graph: Graph) -> "Tables":
        return Tables(engine, [EClass(t) for t in graph.tensors])

    def rows(self, name: str) -> list[tuple[Any, ...]]:
        if name not in self._rows:
            self._rows[name] = [
                tuple(self._decode(sort, value) for sort, value in row)
                for row in self._engine.cells(name)
            ]
        return self._rows[name]

    def _decode(self, sort: str, value: Any) -> Any:
        if sort in BASE_SORTS:
            return self._engine.decode(sort, value)
        return self._classes.setdefault((sort, value), EClass(None))
