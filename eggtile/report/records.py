"""A compile's report. It is plain data, so the cache and saved programs keep it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from eggtile.extract.tune import Tuning
from eggtile.loops.outcome import LoopOutcome
from eggtile.saturate.phase import Phase

PLAIN_CODE = "plain code, 1 thread"  # the schedule of a kernel that no rule has seen


class OutlinedTensor(NamedTuple):
    label: str  # an input's name, a scalar's value, or else the operation
    type: str
    operands: tuple[int, ...]  # by position
    origin: int | None  # its position in the traced graph
    around: tuple[str, ...] = ()  # of a view, the text before and after its operand


@dataclass(frozen=True)
class Outline:
    """Enough of a graph to draw it."""

    tensors: tuple[OutlinedTensor, ...] = ()
    outputs: tuple[int, ...] = ()


class NamedTerm(NamedTuple):
    """A part of an expression that has a name, for shortness."""

    name: str
    operation: str
    type: str
    origin: int | None  # its position in the traced graph, if it was written
    definition: str = ""  # its expression, if a rule made it


@dataclass(frozen=True)
class Rewrite:
    """An expression before and after, in NumPy's notation."""

    rules: tuple[str, ...] = ()  # in order
    before: str = ""
    after: str = ""
    terms: tuple[NamedTerm, ...] = ()
    origins: tuple[int, ...] = ()  # the first few places, by position in the traced graph
    count: int = 1  # of the places


@dataclass(frozen=True)
class LostForm:
    change: Rewrite  # from the chosen form; it is empty for the whole program as written
    extra_seconds: float
    fused: bool  # whether that is the price of its kernels, and not a rough estimate
    objection: str = ""  # a key of `words.OBJECTIONS`, if it is ruled out for accuracy


@dataclass(frozen=True)
class Derivation:
    """From the written program to the chosen one. Of a large one, only the start is kept."""

    steps: tuple[Rewrite, ...] = ()
    more_steps: int = 0
    lost: tuple[LostForm, ...] = ()
    more_lost: int = 0


@dataclass(frozen=True)
class RunnerUp:
    differences: tuple[str, ...]  # from the kernel that won, in words
    rules: tuple[str, ...]
    seconds: float


@dataclass(frozen=True)
class KernelReport:
    results: str  # their types
    operations: tuple[str, ...]  # by their NumPy names, in order
    origins: tuple[int, ...]  # the positions of those in the traced graph
    tensors: tuple[int, ...]  # the positions, in the compiled graph, of all that it computes
    schedule: tuple[str, ...]  # in words: its loops, and then each stage
    rules: Mapping[str, int]  # how often it uses each
    seconds: float  # predicted
    bound: str  # what limits its speed
    runner_up: RunnerUp | None
    launches: int
    within: tuple[int, ...] = ()  # the scopes around it, from the outside in, by position
    runs: float = 1  # in one call, as a guess


class StepReport(NamedTuple):
    """A call of a library."""

    function: str
    results: str  # their types
    origin: int | None  # its position in the traced graph
    within: tuple[int, ...]  # as a kernel's
    after: int  # so many kernels
    copies: tuple[int, ...] = ()  # on a GPU, the bytes that go to the host, and that come back


class ScopeReport(NamedTuple):
    """A loop's body, or a side of a branch."""

    kind: Literal["loop", "then", "else"]
    origin: int | None  # its position in the traced graph
    trips: str  # in words, if the loop has a count
    runs: float  # each time that it is reached, as a guess
    counter: str = ""
    threads: int = 1  # that share its trips


class RuleStats(NamedTuple):
    matches: int = 0
    seconds: float = 0.0  # to search for it and apply it
    uses: int = 0  # in the program


@dataclass(frozen=True)
class Stats:
    phases: tuple[Phase, ...] = ()
    rules: Mapping[str, RuleStats] = field(default_factory=dict)
    seconds: Mapping[str, float] = field(default_factory=dict)  # by step of the pipeline
    tuning: Tuning = field(default_factory=Tuning)

    def of_rule(self, name: str) -> RuleStats:
        return self.rules.get(name, RuleStats())


@dataclass(frozen=True)
class Report:
    target: str = ""
    algebra: Mapping[str, int] = field(default_factory=dict)  # the rules that rewrote the graph
    graph: Outline = Outline()  # as it was compiled
    kernels: tuple[KernelReport, ...] = ()
    stats: Stats = field(default_factory=Stats)
    guarded: bool = False
    typical: str = ""  # the sizes that it was scheduled for, if it has named dimensions
    derivation: Derivation = Derivation()
    scopes: tuple[ScopeReport, ...] = ()
    passes: Mapping[str, int] = field(default_factory=dict)  # that changed the loops that are kept
    loops: tuple[LoopOutcome, ...] = ()  # of the program as it was traced
    steps: tuple[StepReport, ...] = ()

    @property
    def seconds(self) -> float:
        """Predicted."""
        return float(sum(kernel.seconds * kernel.runs for kernel in self.kernels))

    @property
    def uses(self) -> Counter[str]:
        """How often the program uses each rule."""
        counts = Counter(self.algebra) + Counter(self.passes)
        counts.update(rule for loop in self.loops for rule in loop.rules)
        for kernel in self.kernels:
            counts.update(kernel.rules)
        return counts
