"""A whole program in the algebra, and its text form."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from eggtile.ir.custom import CustomOp
from eggtile.ir.dims import names
from eggtile.ir.indexmap import IndexMap
from eggtile.ir.sized import Extent, dim_of, varies
from eggtile.ir.tensor import (
    Constant,
    CustomCall,
    Library,
    Loop,
    Result,
    Size,
    Tensor,
    Update,
    Verdict,
    View,
)
from eggtile.process.forks import cached_property

T = TypeVar("T", bound=Hashable)


def postorder(roots: Iterable[T], children: Callable[[T], Sequence[T]]) -> list[T]:
    """All that `roots` reach, children first. It calls `children` once for each."""
    order: list[T] = []
    seen: set[T] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        item, done = stack.pop()
        if done:
            order.append(item)
        elif item not in seen:
            seen.add(item)
            stack.append((item, True))
            stack += [(child, False) for child in reversed(children(item))]
    return order


def resized(t: Tensor, change: Callable[[Any], Extent]) -> Tensor:
    """With each of its own extents that has a name changed."""

    def changed(x: Any) -> Any:
        if isinstance(x, tuple):
            return tuple(map(changed, x))
        if isinstance(x, Size | View | IndexMap | Update | Loop | Library):
            return type(x)(*(changed(getattr(x, field.name)) for field in fields(x)))
        return change(x) if varies(x) else x

    return replace(t, op=changed(t.op), shape=changed(t.shape))


@dataclass(frozen=True)
class Graph:
    """`tensors` holds the inputs and then all that the outputs need, operands first, each once."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    tensors: tuple[Tensor, ...]

    @staticmethod
    def of(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> "Graph":
        """Merge equal tensors. `inputs` has each input once, and may have some that are unused."""
        same: dict[Tensor, Tensor] = {}
        unique: dict[Hashable, Tensor] = {}
        for t in postorder([*inputs, *outputs], lambda t: t.args):
            args = tuple(same[a] for a in t.args)
            key = (t.op, args, t.shape, t.dtype)
            if key not in unique:
                unique[key] = t if args == t.args else replace(t, args=args)
            same[t] = unique[key]
        return Graph(
            tuple(same[t] for t in inputs), tuple(same[t] for t in outputs), tuple(unique.values())
        )

    @property
    def has_control(self) -> bool:
        """Whether its outputs are those of a scope, as `control.py` describes."""
        return any(isinstance(t.op, Result | Verdict) for t in self.outputs)

    @property
    def constants(self) -> tuple[Tensor, ...]:
        return tuple(t for t in self.tensors if isinstance(t.op, Constant))

    @property
    def steps(self) -> list[Library]:
        """Its calls of libraries."""
        return [t.op for t in self.tensors if isinstance(t.op, Library)]

    @cached_property
    def calls(self) -> dict[tuple[CustomOp, tuple[Tensor, ...]], list[Tensor]]:
        """The results in use of each call of a user's operation, by that and its operands."""
        found: dict[tuple[CustomOp, tuple[Tensor, ...]], list[Tensor]] = {}
        for t in self.tensors:
            if isinstance(t.op, CustomCall):
                found.setdefault((t.op.operation, t.args), []).append(t)
        return found

    def numbered(self) -> "Graph":
        """The graph with each tensor's position for its line, so that moved code is equal."""
        return self.relined(lambda n, _: str(n))

    def relined(self, line: Callable[[int, Tensor], str]) -> "Graph":
        """With another line for each tensor, given its position."""
        new: dict[Tensor, Tensor] = {}
        for n, t in enumerate(self.tensors):
            new[t] = replace(t, args=tuple(new[a] for a in t.args), line=line(n, t))
        inputs, outputs = (tuple(new[t] for t in part) for part in (self.inputs, self.outputs))
        return Graph(inputs, outputs, tuple(new.values()))

    @property
    def dimensions(self) -> tuple[str, ...]:
        """The names in its inputs' shapes, in order."""
        found = (sorted(names(dim_of(n))) for t in self.inputs for n in t.shape)
        return tuple(dict.fromkeys(name for some in found for name in some))

    def resized(self, change: Callable[[Any], Extent]) -> "Graph":
        """The graph with each extent, offset and step changed. It is not simplified again."""
        new: dict[Tensor, Tensor] = {}
        for t in self.tensors:
            new[t] = replace(resized(t, change), args=tuple(new[a] for a in t.args))
        inputs, outputs = (tuple(new[t] for t in part) for part in (self.inputs, self.outputs))
        return Graph(inputs, outputs, tuple(new.values()))

    def __reduce__(self) -> tuple[Any, ...]:
        """Operands first, so that pickling does not recurse on the graph's depth."""
        return _unpickled, (self.tensors, self.inputs, self.outputs)

    def __str__(self) -> str:
        """All that generated code depends on: no source lines, and no values of arrays."""
        names = {t: f"%{i}" for i, t in enumerate(self.tensors)}
        lines = [
            " ".join([f"{names[t]}: {t.type} = {t.op}", *(names[a] for a in t.args)])
            for t in self.tensors
        ]
        return "\n".join([*lines, " ".join(["return", *(names[t] for t in self.outputs)])])


def _unpickled(*parts: tuple[Tensor, ...]) -> Graph:
    tensors, inputs, outputs = parts
    return Graph(inputs, outputs, tensors)
