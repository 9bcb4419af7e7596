"""What goes into the e-graph of a loop, and what comes out. See `rules/loops/terms.egg`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from eggtile.ir.tensor import Tensor
from eggtile.saturate.terms import Head, Terms

# Each constructor, and how many of its arguments are literals. The rest are tensors.
LOOP_TERMS = {
    "Over": 0, "At": 0, "Previous": 0, "Last": 0, "Identity": 1, "Put": 0, "Written": 0,
    "Scattered": 1, "Combined": 1, "FirstFailure": 0, "Unrolled": 1, "Contract": 1, "IfFinite": 0,
}  # fmt: skip

Fact: TypeAlias = tuple[str | int | Tensor, ...]  # a relation, and its arguments


class LoopFacts(NamedTuple):
    tensors: Sequence[Tensor]  # operands first
    facts: Sequence[Fact]


class Node(NamedTuple):
    """An e-node, with the numbers of its operands' e-classes."""

    head: Head
    operands: tuple[int, ...]
    rule: str  # that offered it for its e-class, if any did


class LoopForms(NamedTuple):
    terms: Terms  # which knows what the numbers in a head stand for
    classes: Sequence[int]  # of each tensor that was given
    nodes: Mapping[int, Sequence[Node]]
    joined: Mapping[int, str]  # a rule that added to each e-class
