"""What reading a rule file gives: commands for egglog, and the names that the file declares."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from eggtile.saturate.syntax import Form

ALGEBRA = ("exact", "reorder", "fast")
RULESETS = ("analyse", *ALGEBRA, "kernels", "fusion", "grids", "tiling")
OWN = "own."  # before the name of a user's operation
MACHINE_FACTS = ("vector_bytes", "registers", "cores", "l1", "l2", "l3", "line")
FUSION_TERMS, TILING_TERMS = "fusion/terms.egg", "tiling/terms.egg"


class Fact(NamedTuple):
    written: str
    egglog: tuple[str, ...]  # it, and the lookups that it needs; variables start with "?"


@dataclass(frozen=True)
class Command:
    """A declaration, or a rule, which has a name and a ruleset."""

    text: str
    where: str
    name: str = ""
    ruleset: str = ""
    numbers: frozenset[int] = frozenset()  # the scalars that it matches, as float64 bits
    facts: tuple[Fact, ...] = ()  # of a rule: its pattern and guards, in the order written
    actions: tuple[str, ...] = ()  # and what it does, in egglog, less its records of provenance
    source: str = ""  # the form as it was written, on one line
    comment: str = ""  # the `;;` lines just above it, or above the declarations that lead up to it
    built_in: bool = False


@dataclass(frozen=True)
class Name:
    """What a symbol at the head of a form stands for."""

    kind: str  # the command that declared it
    spelling: str  # in egglog
    inputs: tuple[str, ...] = ()  # sorts, or a define's parameters
    output: str = ""
    file: str = ""
    goal: str = ""  # that an offer meets
    body: Form = ""
    scope: dict[str, "Name"] = field(default_factory=dict, repr=False)  # that a define's body sees


@dataclass
class File:
    """A rule file, as far as it has been read."""

    name: str
    prefix: str  # before each of its own names in egglog, so that no two files clash
    scope: dict[str, Name]  # the names that it sees
    language: dict[str, Name]  # the built-in ones, whether or not it hides them
    expanded: int = 0  # characters in its rules


def nearest(word: str, known: Iterable[str], quote: str = "") -> str:
    """The end of a message, that suggests the likeliest of `known`, if any is likely."""
    names = {name.lower(): name for name in reversed(dict.fromkeys(known))}
    word = word.lower()[:64]
    longer = sorted((n for n in reversed(names) if word and n.startswith(word)), key=len)
    found = longer[:1] or difflib.get_close_matches(word, names, 1)
    return "".join(f"; try {quote}{names[name]}{quote}" for name in found)
