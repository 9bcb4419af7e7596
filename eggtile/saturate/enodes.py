"""The e-nodes of tensors, read back from an engine's tables."""

from collections import defaultdict
from typing import NamedTuple

from eggtile.ir.tensor import Tensor
from eggtile.saturate.engine import EClassId, Engine
from eggtile.saturate.index_terms import INDEX_TERMS
from eggtile.saturate.terms import Head, Terms


class ENode(NamedTuple):
    head: Head
    operands: list[EClassId]
    eclass: EClassId  # that it is in


def literal_counts(terms: Terms) -> dict[str, int]:
    """Every constructor of a tensor but `Named`, and how many of its arguments are literals."""
    return terms.constructors | INDEX_TERMS


def enodes(engine: Engine, terms: Terms) -> list[ENode]:
    counts = literal_counts(terms)
    found = []
    for constructor, fields, eclass in engine.rows(counts):
        count = counts[constructor]
        found.append(ENode(Head(constructor, tuple(fields[:count])), fields[count:], eclass))
    return found


def tensor_numbers(engine: Engine) -> dict[EClassId, list[int]]:
    """The numbers of the tensors in each e-class. Both are in order of age, the oldest first."""
    eclasses = {number: eclass for _, (number, _), eclass in engine.rows(["Named"])}
    numbers = defaultdict(list)
    for number in sorted(eclasses):
        numbers[eclasses[number]].append(number)
    return numbers


def members(engine: Engine, terms: Terms) -> dict[EClassId, list[Tensor]]:
    """The tensors in each e-class, in that same order."""
    tensors = terms.tensors.values
    return {
        eclass: [tensors[number] for number in numbers]
        for eclass, numbers in tensor_numbers(engine).items()
    }
