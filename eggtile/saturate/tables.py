"""A saturated e-graph as plain tables, in which to look for why a rule found no match."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from eggtile.ir.forms import Forms
from eggtile.ir.graph import Graph
from eggtile.ir.tensor import Tensor
from eggtile.saturate.engine import Engine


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
        named = sorted(engine.rows(["Named"]), key=lambda row: row[1][0])
        classes = dict.fromkeys(eclass for _, _, eclass in named)
        self._classes = {("Tensor", c): t for c, t in zip(classes, tensors, strict=True)}
        self._rows: dict[str, list[tuple[Any, ...]]] = {}

    @staticmethod
    def of_algebra(engine: Engine, forms: Forms) -> "Tables":
        return Tables(engine, [EClass(f.tensor, not f.written) for f, *_ in forms.classes])

    @staticmethod
    def of_schedules(engine: Engine, graph: Graph) -> "Tables":
        return Tables(engine, [EClass(t) for t in graph.tensors])

    def rows(self, name: str) -> list[tuple[Any, ...]]:
        if name not in self._rows:
            table = self._engine._table(name)
            sorts = (*table.input_sorts, table.output_sort)
            self._rows[name] = [
                tuple(map(self._decode, sorts, (*row.inputs, row.output))) for row in table.rows
            ]
        return self._rows[name]

    def _decode(self, sort: str, value: Any) -> Any:
        if sort in ("i64", "f64", "String", "bool"):
            return getattr(self._engine._egraph, f"value_to_{sort.lower()}")(value)
        return self._classes.setdefault((sort, value), EClass(None))
