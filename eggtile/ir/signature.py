"""How a program meets its caller: what front ends hand over beside the graph."""

from dataclasses import dataclass
from typing import Literal

from eggtile.ir.dims import Requirement
from eggtile.ir.graph import Graph
from eggtile.ir.limits import IN_PARTS, MAX_DIMENSIONS, MAX_INPUTS, MAX_RESULTS, MAX_TENSORS, within

PASSED = -(2**63)


@dataclass(frozen=True)
class Check:
    """A fault that only the data can show, such as an index out of range.

    Each has an output of its own, an int64 of shape (): `PASSED`, or else an offending value.
    The error's text is `before`, that value, and `after`.
    """

    kind: Literal["index", "value"]
    before: str
    after: str


@dataclass(frozen=True)
class Traced:
    """The graph's outputs are the results, and then one for each check."""

    graph: Graph
    form: Literal["single", "tuple", "mapping"]
    names: tuple[str, ...]  # of the results: a mapping's keys, or else "0", "1", ...
    checks: tuple[Check, ...] = ()
    requirements: tuple[Requirement, ...] = ()  # on its named dimensions
    typical: tuple[tuple[str, int], ...] = ()  # sizes of those, if it is to be scheduled for one

    def __post_init__(self) -> None:
        graph = self.graph
        for count, limit, what, advice in (
            (len(graph.inputs), MAX_INPUTS, "inputs", "Stack some into one array."),
            (len(self.names), MAX_RESULTS, "results", "Stack some into one array."),
            (len(graph.dimensions), MAX_DIMENSIONS, "named dimensions", "Give some a size."),
            (len(graph.tensors), MAX_TENSORS, "tensors", IN_PARTS),
        ):
            within(count, limit, f"the program has {{}} {what}", advice)
