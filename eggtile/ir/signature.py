"""How a program meets its caller: what front ends hand over beside the graph."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from eggtile.ir.dims import INT64_RANGE, Dim, Requirement, least, local_names, reach
from eggtile.ir.dtypes import kind
from eggtile.ir.graph import Graph
from eggtile.ir.limits import IN_PARTS, MAX_DIMENSIONS, MAX_INPUTS, MAX_RESULTS, MAX_TENSORS, within
from eggtile.ir.sized import Extent, dim_of, provably
from eggtile.ir.strides import InputStrides
from eggtile.ir.tensor import Cast, Size

PASSED = -(2**63)
_LARGEST = int(sys.float_info.max)

# Pairs (output, input), by position. The output takes the memory of the input, which has its type
# and overlaps no other that is read. These are the last results. A call that fails a check leaves
# those inputs as they were.
Donated: TypeAlias = tuple[tuple[int, int], ...]


# For `explain`: the line of each loop that tracing has unrolled, and the reason.
Unrolled: TypeAlias = tuple[tuple[str, str], ...]


def first_check(donated: Donated) -> int:
    """Among the outputs. If none is donated, nothing waits for the checks."""
    return 1 + max((output for output, _ in donated), default=-1)


# As a `Requirement`'s kinds, then a matrix that has no factors, and that of `GUARD`.
Fault: TypeAlias = Literal["index", "value", "overflow", "zero", "unmet", "linalg", "guard"]


@dataclass(frozen=True)
class Check:
    """A fault that only the data can show, such as an index out of range.

    Each has an output of its own, an int64 of shape (): `PASSED`, or else an offending value.
    The error's text is `before`, that value, and `after`; or with no `after`, just `before`.
    """

    kind: Fault
    before: str
    after: str | None

    def text(self, value: object) -> str:
        return self.before if self.after is None else f"{self.before}{value}{self.after}"


# That the values which rules made up have stayed in range. It is no fault of the caller's.
GUARD = Check("guard", "", "")


class GuardFailed(Exception):
    """A call's results are void. It never reaches the caller."""


@dataclass(frozen=True)
class Traced:
    """The graph's outputs are the results, and then one for each check."""

    graph: Graph
    form: Literal["single", "tuple", "mapping"]
    names: tuple[str, ...]  # of the results: a mapping's keys, or else "0", "1", ...
    checks: tuple[Check, ...] = ()
    requirements: tuple[Requirement, ...] = ()  # on its named dimensions
    typical: tuple[tuple[str, int], ...] = ()  # sizes of those, if it is to be scheduled for one
    donated: Donated = ()
    strides: InputStrides = ()  # of the inputs that are not dense
    unrolled: Unrolled = ()
    # By position, those that the caller sees as complex. Each has a last axis of 2 in the graph.
    complex_inputs: tuple[int, ...] = ()
    complex_results: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        graph = self.graph
        for count, limit, what, advice in (
            (len(graph.inputs), MAX_INPUTS, "inputs", "Stack some into one array."),
            (len(self.names), MAX_RESULTS, "results", "Stack some into one array."),
            (len(graph.dimensions), MAX_DIMENSIONS, "named dimensions", "Give some a size."),
            (len(graph.tensors), MAX_TENSORS, "tensors", IN_PARTS),
        ):
            within(count, limit, f"the program has {{}} {what}", advice)
        if graph.dimensions:
            known = {need.margin for need in self.requirements}
            more = {need.margin: need for need in _overflows(graph) if need.margin not in known}
            object.__setattr__(self, "requirements", (*self.requirements, *more.values()))


def _is_in_memory(n: Extent, graph: Graph) -> bool:
    """Whether it counts no more than the bytes of some input, which a call has at hand."""
    return provably(0, n) and any(provably(n, t.nbytes) for t in graph.inputs)


def _overflows(graph: Graph) -> Iterator[Requirement]:
    """That each size fits an int64, or a float64 if it is only cast to floats."""
    uses = [(t, False) for t in graph.outputs]
    for t in graph.tensors:
        uses += [(a, isinstance(t.op, Cast) and kind(t.dtype) == "f") for a in t.args]
    for t, floating in uses:
        if isinstance(t.op, Size) and not _is_in_memory(t.op.extent, graph):
            n, name = dim_of(t.op.extent), "float64" if floating else "int64"
            if local_names(n):  # a front end makes no such size that could overflow
                continue
            low, high = (-_LARGEST, _LARGEST) if floating else INT64_RANGE
            if reach(n) > high:
                for margin in (n - low, high - n):
                    if isinstance(margin, Dim) and least(margin, {}) < 0:
                        yield Requirement(margin, "overflow", f"{t.line}: {n} must fit {name}")
