"""The records that reading a rule file gives: commands for egglog, and declared names."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from eggtile.saturate.syntax import SExpr

ALGEBRA = ("exact", "reorder", "fast")  # the rulesets that equate tensors, the strictest first
RULESETS = ("analyse", *ALGEBRA, "kernels", "fusion", "grids", "tiling")
CUSTOM_OP_PREFIX = "own."  # in egglog, before the name of a user's operation
MACHINE_FACTS = ("vector_bytes", "registers", "cores", "l1", "l2", "l3", "line")
FUSION_TERMS, TILING_TERMS = "fusion/terms.egg", "tiling/terms.egg"
LOOP_TERMS_FILE = "loops/terms.egg"
REDUCERS = ("fusion/reducers.egg", "fusion/exponentials.egg")  # whose names every file sees


class Fact(NamedTuple):
    """One pattern or guard of a rule's query, which is all that must hold for the rule to fire."""

    written: str
    egglog: tuple[str, ...]  # it, and the lookups that it needs; variables start with "?"


@dataclass(frozen=True)
class Command:
    """A declaration, or a rule, which has a name and a ruleset."""

    text: str  # in egglog; a rule's lacks its name, its ruleset and its last bracket
    where: str  # "file:line"
    name: str = ""
    ruleset: str = ""
    numbers: frozenset[int] = frozenset()  # the scalars that it matches, as float64 bits
    facts: tuple[Fact, ...] = ()  # of a rule: its pattern and guards, in the order written
    actions: tuple[str, ...] = ()  # and what it does, in egglog, less noting that it did
    source: str = ""  # the form as it was written, on one line
    comment: str = ""  # the `;;` lines just above it, or above the declarations that lead up to it
    built_in: bool = False
    gloss: str = ""  # of a declaration: the comment beside it, or else the one just above

    @property
    def query(self) -> str:
        """A rule's facts, in egglog."""
        return " ".join(text for fact in self.facts for text in fact.egglog)


@dataclass(frozen=True)
class Name:
    """What a symbol at the head of a form stands for."""

    kind: str  # the command that declared it
    spelling: str  # in egglog
    inputs: tuple[str, ...] = ()  # sorts, or a define's parameters
    output: str = ""
    file: str = ""
    goal: str = ""  # that an offer meets
    body: SExpr = ""  # of a define
    scope: dict[str, "Name"] = field(default_factory=dict, repr=False)  # that a define's body sees


@dataclass
class File:
    """A rule file, as far as it has been read."""

    name: str
    prefix: str  # before each of its own names in egglog, so that no two files clash
    scope: dict[str, Name]  # the names that it sees
    language: dict[str, Name]  # the built-in ones, whether or not it hides them
    trusted: bool = False  # whether its rules are known to hold no mistake
    expanded: int = 0  # characters in its rules


def nearest(word: str, known: Iterable[str], quote: str = "") -> str:
    """The end of a message, that suggests the likeliest of `known`, if any is likely."""
    names = {name.lower(): name for name in reversed(dict.fromkeys(known))}
    word = word.lower()[:64]
    longer = sorted((n for n in reversed(names) if word and n.startswith(word)), key=len)
    found = longer or difflib.get_close_matches(word, names, 1)
    return f"; try {quote}{names[found[0]]}{quote}" if found else ""


def arguments(count: int) -> str:
    """For a message, as in "2 arguments"."""
    return "1 argument" if count == 1 else f"{count} arguments"
