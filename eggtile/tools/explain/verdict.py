"""Where one rule was used, or why it was not."""

import copy
import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from eggtile.compilation import Compilation, at_large_sizes, compile_variant, large_sizes
from eggtile.errors import NotForced
from eggtile.ir.graph import Graph
from eggtile.ir.signature import Traced
from eggtile.options import Options
from eggtile.process.forks import cached_property
from eggtile.report import words
from eggtile.report.records import PLAIN_CODE, Report
from eggtile.saturate.commands import ALGEBRA, Command
from eggtile.saturate.rulebook import GROUPS, PASSES, catalogue, is_optional
from eggtile.tools.explain import probes

_MOST_KERNELS = 6  # that are listed
_LONGEST_SOURCE = 400  # characters
_NOISE = 1e-3  # predictions this close are the same

Finding = tuple[str, list[tuple[str, list[str]]]]  # what follows the rule's name, and fields


def verdict(name: str, compilation: Compilation) -> str:
    traced, options, report = compilation.traced, compilation.options, compilation.compiled.report
    everything = catalogue(options.rules, options.operations)
    rules = [rule for rule in everything if rule.name == name]
    if not rules and name in PASSES:
        outcome = f"is used {_times(count)}" if (count := report.uses[name]) else "is not used"
        outcome += f": {probes.DISABLED}" * (name in options.disable)
        return "\n".join([f'rule "{name}" {outcome}', *words.field("meaning", [PASSES[name]])])
    if not rules:
        return _unknown(name, everything, report)
    summary, fields = _Inquiry(rules, everything, traced, options, report).judge()
    rule = rules[-1]  # the user's, if there are two
    if report.typical:
        fields.append(("sizes", [f"This is of the largest sizes, scheduled for {report.typical}."]))
    plain = any(k.operations and PLAIN_CODE in k.schedule for k in report.kernels)
    if plain and not report.uses[name] and not rule.where.startswith("loops/"):
        fields.append(("note", ["Kernels of plain code have too little work for rules to be run."]))
    fields.append(("meaning", [rule.comment]))
    fields.append(("defined", [f"{rule.where}, in the class {rule.ruleset}", brief(rule)]))
    lines = (line for title, text in fields for line in words.field(title, text))
    return "\n".join([f'rule "{name}" {summary}', *lines])


def brief(rule: Command) -> str:
    """Its text, less its name and class."""
    source = re.sub(r' :(name "[^"]*"|ruleset \w+)', "", rule.source)
    return f"{source[:_LONGEST_SOURCE]} ..." if len(source) > _LONGEST_SOURCE else source


def _unknown(name: str, rules: Sequence[Command], report: Report) -> str:
    if name in GROUPS:
        members = {rule.name for rule in rules if rule.ruleset in GROUPS[name]}
        used = {rule: n for rule, n in report.uses.items() if rule in members}
        uses = words.field("uses", [words.counted(used) or "none"])
        return "\n".join([f'"{name}" is a group of rules; ask about one of them', *uses])
    nearest = difflib.get_close_matches(name, [rule.name for rule in rules], 1)
    hint = f'Try "{nearest[0]}".' if nearest else "`eggtile rules` lists them."
    return f'no rule is named "{name}". {hint} A rule of your own needs its file in rules=.'


@dataclass(frozen=True)
class _Inquiry:
    rules: Sequence[Command]  # of one name
    everything: Sequence[Command]
    traced: Traced
    options: Options
    report: Report

    @property
    def name(self) -> str:
        return self.rules[-1].name

    @property
    def is_algebra(self) -> bool:
        return self.rules[-1].ruleset in ALGEBRA

    @cached_property
    def is_on_loops(self) -> bool:
        rules = probes.in_force(self.options)
        return self.rules[-1] in rules.loops and self.rules[-1] not in rules.algebra

    @cached_property
    def graph(self) -> Graph:
        return at_large_sizes(self.traced, self.options)

    def judge(self) -> Finding:
        absent = probes.left_out(self.options)
        if all(rule in absent for rule in self.rules):
            return self.left_out(absent[self.rules[-1]])
        if count := self.report.uses[self.name]:
            return f"is used {_times(count)}", [("where", self.where()), *self.worth()]
        for phase in self.report.stats.phases:
            if f", {self.name} (" in f", {phase.runaway}" and phase.stop != "iteration limit":
                advice = "Direct it, or guard it, so that it does not match what it makes."
                return "is not used: it was stopped", [("budget", [words.stopped(phase), advice])]
        matches = self.report.stats.of_rule(self.name).matches
        if not matches and self.is_on_loops:
            why = "No loop has what it looks for." if self.report.loops else "There is no loop."
            return "is not used: it found no match", [("why", [why]), *self.loops(self.report)]
        if not matches:
            miss = probes.nearest_miss(self.name, self.graph, self.options)
            if miss:
                return f"is not used: {miss.summary}", [("why", miss.details), *self.budgets()]
            if budgets := self.budgets():
                why = "It matches, but the search stopped before it came to that."
                return "is not used: a budget cut it off", [("why", [why]), *budgets]
        if self.rules[-1].ruleset == "kernels":
            why = "It is part of the plain translation that every program has, and is no choice."
            return f"matched {_times(matches)}", [("note", [why])]
        if not any(a.startswith("(union ") for rule in self.rules for a in rule.actions):
            return "matched, and only gathers facts for other rules", [("read by", self.readers())]
        return self.lost(matches)

    def left_out(self, why: str) -> Finding:
        if why == probes.DISABLED:
            group = [name for name in GROUPS if self.rules[-1].ruleset in GROUPS[name]]
            named = self.name if self.name in self.options.disable else group[0]
            return f"is not used: {why}", [("why", [f'disable= names "{named}".'])]
        math = self.rules[-1].ruleset
        options = self.changed(math=math)
        if isinstance(report := self.compiled(options), NotForced):
            return f"is not used: {why}", []
        summary, fields = replace(self, options=options, report=report).judge()
        return f"is not used: {why}", [
            ("otherwise", [f'With math="{math}" it {summary}.']),
            *fields,
        ]

    def loops(self, report: Report) -> list[tuple[str, list[str]]]:
        """What became of each."""
        lines = [t.line for t in self.traced.graph.tensors]
        told = [f"{words.loop_place(x, lines)} is {x.fate}: {x.why}" for x in report.loops]
        return [("loops", told[:_MOST_KERNELS])] if told else []

    def where(self) -> list[str]:
        if loops := [loop for loop in self.report.loops if self.name in loop.rules]:
            lines = [t.line for t in self.traced.graph.tensors]
            return [f"{words.loop_place(loop, lines)} is {loop.fate}" for loop in loops]
        if self.name in self.report.algebra:
            lines = probes.rewritten(self.name, self.graph, self.options)
            return [f"it rewrites {words.places(lines) or 'the graph'}"]
        return [heading for heading, _ in self.kernels(self.report)]

    def kernels(self, report: Report) -> Iterator[tuple[str, list[str]]]:
        """Those that use the rule, each with its schedule."""
        lines = [t.line for t in self.traced.graph.tensors]
        using = [(n, k) for n, k in enumerate(report.kernels, 1) if self.name in k.rules]
        for number, k in using[:_MOST_KERNELS]:
            computes = words.computes(k, lines)
            yield f"kernel {number}: {computes}", list(k.schedule)
        if more := len(using[_MOST_KERNELS:]):
            yield f"and {words.plural(more, 'more kernel')}", []

    def worth(self) -> list[tuple[str, list[str]]]:
        if not (without := self.without()):
            return []
        return [("without", [f"the program is predicted to take {self.versus(without)}"])]

    def without(self) -> Report | None:
        if not all(map(is_optional, self.rules)):
            return None
        force = tuple(name for name in self.options.force if name != self.name)
        report = self.compiled(
            self.changed(disable=(*self.options.disable, self.name), force=force)
        )
        return None if isinstance(report, NotForced) else report

    def lost(self, matches: int) -> Finding:
        matched = f"It matched {_times(matches)}."
        if (
            self.is_algebra
            and (self.report.algebra or self.is_on_loops)
            and (step := self.as_a_step())
        ):
            return step
        forced = self.compiled(self.changed(force=(*self.options.force, self.name)))
        if isinstance(forced, NotForced) and self.is_on_loops:
            why = f"{matched} But what it offers needs a value that no rule can work out, or room."
            return "is not used: no loop can take its offer", [
                ("why", [why]),
                *self.loops(self.report),
            ]
        if isinstance(forced, NotForced):
            if not self.is_algebra and (step := self.as_a_step()):
                return step
            if unsafe := self.unsafe(matched):
                return unsafe
            if second := self.runner_up(matched):
                return second
            why = "But even when it is forced, no kernel is found that has a use for its offer."
            if self.is_algebra:
                why = "But what it offers is there already, or is of a term that is not needed."
            return "is not used: nothing can take its offer", [
                ("why", [f"{matched} {why}"]),
                *self.budgets(),
            ]
        seconds, base = forced.seconds, self.base
        if seconds < base * (1 - _NOISE):
            summary = "is not used, though the program is predicted quicker with it"
            why = "The search judges one step at a time, by an estimate, and missed this."
        elif seconds <= base * (1 + _NOISE):
            summary, why = "is not used: it gains nothing", "Its offer ties with what was chosen."
        else:
            summary = f"is not used: it lost on cost, being {words.compared(seconds, base)}"
            why = "Another alternative is predicted to be quicker."
        outcome = [f"the program is predicted to take {self.versus(forced)}"]
        for heading, schedule in list(self.kernels(forced))[:1]:
            outcome += [heading, *schedule]
        advice = f'compile with force="{self.name}" and measure it'
        return summary, [("why", [f"{matched} {why}"]), ("forced", outcome), ("to check", [advice])]

    def unsafe(self, matched: str) -> Finding | None:
        """Extraction refuses some forms of the class `reorder`, for where they stand."""
        if not self.rules[-1].ruleset == self.options.math == "reorder":
            return None
        options = self.changed(math="fast", force=(*self.options.force, self.name))
        if isinstance(self.compiled(options), NotForced):
            return None
        why = (
            "But here it would start a chain in its middle, or make a value whose range is neither"
            " proved nor guarded."
        )
        return "is not used: it could cost accuracy or range", [
            ("why", [f"{matched} {why}"]),
            ("otherwise", ['With math="fast" it can be used.']),
        ]

    def runner_up(self, matched: str) -> Finding | None:
        for number, k in enumerate(self.report.kernels, 1):
            if (other := k.runner_up) and self.name in other.rules:
                versus = words.compared(other.seconds, k.seconds)
                why = f"{matched} The runner-up of kernel {number} uses it, and is {versus}."
                advice = f'compile with schedule={{{number}: "runner-up"}} and measure it'
                return "is not used: it lost on cost", [("why", [why]), ("to check", [advice])]
        return None

    def as_a_step(self) -> Finding | None:
        """Only the last rule to touch a term is credited with it. Others may have led there."""
        without = self.without()
        if not without or without.seconds <= self.base * (1 + _NOISE):
            return None
        if not (lost := self.report.uses.keys() - without.uses.keys()):
            return None
        return f"is used as a step towards {', '.join(sorted(lost))}", [
            ("without", [f"the program is predicted to take {self.versus(without)}"])
        ]

    def readers(self) -> list[str]:
        heads = {a[1:].split()[0].rstrip(")") for rule in self.rules for a in rule.actions}
        heads |= {a.split()[1][1:] for r in self.rules for a in r.actions if a.startswith("(set (")}
        uses = self.report.uses
        names = {
            f"{rule.name} (used)" if uses[rule.name] else rule.name: None
            for rule in self.everything
            for fact in rule.facts
            if any(f"({head} " in text for head in heads for text in fact.egglog)
        }
        return [", ".join(names) or "no rule"]

    def budgets(self) -> list[tuple[str, list[str]]]:
        early = {"analyse", "algebra"}
        stopped = [
            words.stopped(phase)
            for phase in self.report.stats.phases
            if phase.stop != "saturated"
            and (self.rules[-1].ruleset == "analyse" or (phase.name in early) == self.is_algebra)
        ]
        if any("node limit" in text or "time limit" in text for text in stopped):
            stopped.append("With a larger node_limit= or time_limit= it may get further.")
        return [("budget", stopped)] if stopped else []

    def versus(self, other: Report) -> str:
        seconds, base = other.seconds, self.base
        times = f"{words.duration(seconds)} against {words.duration(base)}"
        when = ", before tuning" if self.is_tuned else ""
        return f"{times}: {words.compared(seconds, base)}{when}"

    @property
    def is_tuned(self) -> bool:
        return bool(self.report.stats.tuning.measured)

    @cached_property
    def base(self) -> float:
        """The seconds of the model's own choice, as no other program here is tuned."""
        untuned = self.compiled(self.changed()) if self.is_tuned else self.report
        return (self.report if isinstance(untuned, NotForced) else untuned).seconds

    def changed(self, **values: Any) -> Options:
        options = copy.copy(self.options)
        vars(options).update(values, tune=0.0)
        return options

    def compiled(self, options: Options) -> Report | NotForced:
        try:
            return compile_variant(self.traced, options, large_sizes(self.traced, options)).report
        except NotForced as refusal:
            return refusal


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")
