"""Saturating with a user's rules: in a child process, and again without any that run away.

Only a user's rule is ever blamed, and blame is settled by trial. The likeliest rule is left out
until the budget suffices, and then each that proves harmless is let back in.
"""

import math
import time
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from eggtile.errors import NotForced, located
from eggtile.ir.graph import Graph
from eggtile.options import Options
from eggtile.process import forks, headroom
from eggtile.saturate.commands import Command
from eggtile.saturate.loop_terms import LoopFacts
from eggtile.saturate.phase import Phase
from eggtile.saturate.rulebook import Rulebook
from eggtile.saturate.sandbox.child import Killed, Overseer, in_child, with_egglog
from eggtile.saturate.sandbox.server import tell
from eggtile.saturate.watch import Watch

Layer = Literal["algebra", "schedule", "loops"]

_GRACE = 0.5  # seconds for a phase to stop by itself, between steps
_RECENT = 4  # a rule that has changed nothing for so many iterations is taken to have finished
_UNREPEATABLE = ("time limit", "memory limit")


@dataclass(frozen=True)
class Saturated:
    result: Any  # Forms, a Space or LoopForms
    phases: list[Phase]
    rules: Rulebook  # less those that ran away
    script: str = ""  # what egglog was told, if that was asked for


def saturate(
    layer: Layer, graph: Graph | LoopFacts, rules: Rulebook, options: Options, script: bool = False
) -> Saturated:
    theirs = [c for c in _commands(layer, rules) if c.name and not c.built_in]
    if not theirs:
        result, phases, text = with_egglog(_run, layer, graph, rules, options, script, Watch())
        return Saturated(result, phases, rules, text)
    trials = _Trials(partial(_run, layer, graph), rules, options, script, theirs)
    return trials.settle()


def reproducible(phases: Iterable[Phase]) -> bool:
    return all(phase.stop not in _UNREPEATABLE for phase in phases)


def warn(phases: Iterable[Phase]) -> None:
    for phase in phases:
        if rule := phase.runaway:
            kept = phase.stop == "iteration limit"
            outcome = "What it had made by then was kept" if kept else "It was left out"
            cause = f"kept the {phase.name} phase going until its {phase.stop}"
            advice = "Give it a guard that ends it" + ("" if kept else ", or raise the limit")
            warnings.warn(located(f"rule {rule} {cause}. {outcome}. {advice}."), RuntimeWarning, 5)


def refuse_forced(force: Iterable[str], phases: Iterable[Phase]) -> None:
    for phase in phases:
        if phase.stop == "iteration limit":  # what its rules had made was kept
            continue
        if any(f", {name} (" in f", {phase.runaway}" for name in force):
            cause = f"it kept the {phase.name} phase going until its {phase.stop}"
            raise NotForced(located(f"rule {phase.runaway} cannot be forced: {cause}. Guard it."))


def _commands(layer: Layer, rules: Rulebook) -> tuple[Command, ...]:
    return {"algebra": rules.algebra, "schedule": rules.scheduling, "loops": rules.loops}[layer]


def _run(
    layer: Layer,
    graph: Graph | LoopFacts,
    rules: Rulebook,
    options: Options,
    script: bool,
    watch: Watch,
) -> tuple[Any, list[Phase], str]:
    # egglog is slow to import, and a program from the cache does without it.
    with forks.barrier:
        from eggtile.saturate.algebra import saturate_algebra
        from eggtile.saturate.export import replay_script
        from eggtile.saturate.loops import saturate_loop
        from eggtile.saturate.scheduling import saturate_schedules
        from eggtile.saturate.spares import engine_for

    watch.phase("")
    with engine_for(_commands(layer, rules), watch) as engine:
        result: object
        if isinstance(graph, LoopFacts):
            result, phases = saturate_loop(graph, rules, options, engine)
        else:
            saturator = saturate_algebra if layer == "algebra" else saturate_schedules
            result, phases = saturator(graph, rules, options, engine)
        return result, phases, replay_script(engine) if script else ""


def _label(rule: Command) -> str:
    return f"{rule.name} ({rule.where})"


# ---- In the child


class _Spent(Exception):
    """A limit was passed, which is the argument. What was made is not worth reading out."""


@dataclass(frozen=True)
class _PhaseChanged:
    name: str  # of the phase with a budget that starts, or "" when it ends


@dataclass(frozen=True)
class _StepBegan:
    rule: str | None  # the label of the user's rule that it runs


@dataclass(frozen=True)
class _RuleAdded:
    rule: str
    rows: int


class _Reporter(Watch):
    """Passes the engine's progress to the parent. If `strict`, it gives up at the first limit."""

    def __init__(self, rules: Sequence[Command], strict: bool) -> None:
        self.rules, self.strict = rules, strict

    def phase(self, name: str) -> None:
        tell(_PhaseChanged(name))

    def begin(self, rule: Command | None) -> None:
        tell(_StepBegan(_label(rule) if rule else None))

    def changed(self, rule: Command | None, rows: int, limit: str) -> None:
        if rule:
            tell(_RuleAdded(_label(rule), rows))
        if limit and self.strict:
            raise _Spent(limit)


# ---- In the parent


class _Trial(Overseer):
    """One saturation: what it gave, or where it stopped and which rules were at work."""

    def __init__(self, seconds: float, memory: float) -> None:
        self.seconds, self.memory = seconds, memory
        self.outcome: Saturated | None = None
        self.phase = self.limit = ""
        self.running: str | None = None
        self.steps = 0
        self.rows: Counter[str] = Counter()
        self.active: dict[str, int] = {}  # the step at which each rule last changed anything
        self.began: dict[str | None, int] = {}  # the step at which each last began
        self.steps_per_iteration = 1

    def hear(self, news: Any) -> None:
        match news:
            case _PhaseChanged(name):
                self.phase = name or self.phase
                self.deadline = time.monotonic() + self.seconds + _GRACE if name else math.inf
                self.began.clear()
            case _StepBegan(rule):
                self.running, self.steps = rule, self.steps + 1
                if rule in self.began and rule:
                    self.steps_per_iteration = self.steps - self.began[rule]
                self.began[rule] = self.steps
            case _RuleAdded(rule, rows):
                self.running, self.active[rule] = None, self.steps
                self.rows[rule] += rows

    def busy(self, rule: str) -> bool:
        idle = self.steps - self.active.get(rule, -math.inf)
        return rule == self.running or idle <= _RECENT * self.steps_per_iteration

    def suspicion(self, rule: str) -> tuple[bool, bool, int, bool]:
        """A key to sort by: the rule that was running is the likeliest, then those still busy."""
        return rule == self.running, self.busy(rule), self.rows[rule], rule in self.active


class _Trials:
    """Saturates with and without the user's rules, `theirs`, to find those that run away."""

    def __init__(
        self,
        run: Callable[..., tuple[Any, list[Phase], str]],
        rules: Rulebook,
        options: Options,
        script: bool,
        theirs: Sequence[Command],
    ) -> None:
        self.run, self.rules, self.options, self.script = run, rules, options, script
        self.theirs = theirs
        self.labels = list(dict.fromkeys(map(_label, theirs)))

    def attempt(
        self,
        without: Collection[str] = (),
        seconds: float = math.inf,
        strict: bool = True,
        limited: bool = True,
    ) -> _Trial:
        """Saturate without the rules of these labels. Only if `limited` may the child be killed."""

        def kept(commands: Iterable[Command]) -> tuple[Command, ...]:
            return tuple(c for c in commands if _label(c) not in without)

        rules = replace(self.rules, loops=kept(self.rules.loops))
        rules = replace(rules, algebra=kept(rules.algebra), scheduling=kept(rules.scheduling))
        options = self.options.within(seconds)
        if limited:
            trial = _Trial(options.time_limit, options.memory_limit)
        else:
            trial = _Trial(math.inf, math.inf)
        watch = _Reporter(kept(self.theirs), strict)
        try:
            result, phases, text = in_child(trial, self.run, rules, options, self.script, watch)
        except (Killed, _Spent) as stop:
            trial.limit = stop.args[0]
        else:
            trial.outcome = Saturated(result, phases, rules, text)
        return trial

    def settle(self) -> Saturated:
        first = self.attempt()
        if first.outcome:
            return self.unfinished(first, first.outcome)
        bare = self.attempt(self.labels)
        if not bare.outcome:
            return self.overspent()
        # Each trial that fails takes its whole time, so it gets little more than it should need.
        seconds = math.inf
        if first.limit in _UNREPEATABLE:
            seconds = 3 + 10 * max(phase.seconds for phase in bare.outcome.phases)
        end, limit = time.monotonic() + 5 + self.options.time_limit, first.limit
        out: list[str] = []
        last = first
        while not last.outcome:
            rest = [rule for rule in self.labels if rule not in out]
            if time.monotonic() < end:
                out.append(max(rest, key=last.suspicion))
            else:
                out += [rule for rule in rest if last.busy(rule)] or rest
                limit = "time limit"
            last = bare if len(out) == len(self.labels) else self.attempt(out, seconds)
        # The least likely go back first. The last was shown to be needed, unless a clock showed it.
        doubtful = out if len(out) > 1 and limit == "time limit" else out[:-1]
        for rule in reversed(doubtful):
            others = [other for other in out if other != rule]
            if time.monotonic() > end:
                limit = "time limit"
            elif (trial := self.attempt(others, seconds)).outcome:
                last, out = trial, others
        assert last.outcome
        return _blamed(last.outcome, first.phase, limit, out)

    def unfinished(self, trial: _Trial, outcome: Saturated) -> Saturated:
        """A rule that only outlasts the algebra's few iterations is named, and stays."""
        if outcome.phases[-1].stop == "iteration limit":
            out: list[str] = []
            for rule in sorted(filter(trial.busy, self.labels), key=trial.suspicion, reverse=True):
                out.append(rule)
                other = self.attempt(out).outcome
                if other and other.phases[-1].stop == "saturated":
                    return _blamed(outcome, trial.phase, "iteration limit", out[-1:])
        return outcome

    def overspent(self) -> Saturated:
        """The budget is too small for the built-in rules alone, so none is shown at fault."""
        trial = self.attempt(strict=False)
        if trial.outcome:
            return trial.outcome
        if bare := self.attempt(self.labels, strict=False, limited=False).outcome:
            return _blamed(bare, trial.phase, trial.limit, self.labels)
        raise headroom.lack("saturation")


def _blamed(outcome: Saturated, name: str, limit: str, rules: Sequence[str]) -> Saturated:
    """The outcome, with its phase of this name marked as stopped by these rules."""
    phases = list(outcome.phases)
    n = next((n for n, phase in enumerate(phases) if phase.name == name), 0)
    phases[n] = replace(phases[n], stop=limit, runaway=", ".join(rules))
    return replace(outcome, phases=phases)
