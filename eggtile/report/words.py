"""A report as text: what `Program.explain` prints, in pieces that the tools use too."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from eggtile.errors import printable
from eggtile.ir.signature import Unrolled
from eggtile.loops.outcome import LoopOutcome
from eggtile.report.records import KernelReport, LostForm, NamedTerm, Report, Rewrite, StepReport
from eggtile.saturate.phase import Phase

_UNBROKEN = re.compile(r"\[[\d, ]+\]| x\d+\b")  # a shape, or a count after a name
_INDENT = "    "
_MOST_STEPS, _MOST_LOST = 6, 3  # that `explain` prints; the page has more
_LINES = ("schedule", "runner-up", "budget", "before", "after", "chosen", "instead", "where")
OBJECTIONS = {
    "interior": "It multiplies the middle of a chain first, which can lose digits where the "
    'factors cancel. math="fast" allows it.',
    "square": "It regroups the product of a matrix with its own transpose, which can lose digits "
    'and make the diagonal negative. math="fast" allows it.',
    "unguarded": "It makes a value that may overflow, underflow or cancel, and this code has no "
    "run-time guard for that.",
}


class Entry(NamedTuple):
    """A step of the derivation, or a form that lost."""

    rules: Sequence[str]
    remark: str  # its place, or its price
    fields: Sequence[tuple[str, Sequence[str]]]


def explain(report: Report, lines: Sequence[str], unrolled: Unrolled = ()) -> str:
    """`lines` has the source line of each tensor that was traced."""
    text = [heading(report)]
    if report.algebra:
        text += field("algebra", [counted(report.algebra)])
    if report.passes:
        text += field("loops", [counted(report.passes)])
    for name, note in notes(report):
        text += field(name, [note])
    text += _loops(report, lines, unrolled)
    text += _derivation(report, lines)
    entered: set[int] = set()
    for within, own in _in_order(report, lines):
        for depth, scope in enumerate(within):
            if scope not in entered:
                entered.add(scope)
                text += ["", _INDENT * depth + scope_heading(report, scope, lines)]
        text += ["", *(_INDENT * len(within) + line for line in own)]
    return "\n".join(text)


def _in_order(report: Report, lines: Sequence[str]) -> Iterator[tuple[Sequence[int], list[str]]]:
    """The text of each kernel and each library step, with the scopes around it."""
    listed = []
    for number, kernel in enumerate(report.kernels, 1):
        own = [f"kernel {number} of {len(report.kernels)}   {kernel.results}   {predicted(kernel)}"]
        own += (line for name, value in fields(kernel, lines) for line in field(name, value))
        listed.append(((number, 0), kernel.within, own))
    for number, step in enumerate(report.steps, 1):
        own = [f"library step {number} of {len(report.steps)}   {step.results}".rstrip()]
        own += (line for name, value in step_fields(step, lines) for line in field(name, value))
        listed.append(((step.after, number), step.within, own))
    return ((within, own) for _, within, own in sorted(listed))


def step_fields(step: StepReport, lines: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    where = "" if step.origin is None else places([lines[step.origin]])
    yield "calls", [step.function + (f"   ({where})" if where else "")]
    if step.copies:
        there, back = step.copies
        yield "copies", [f"{there:,} bytes to the host, which runs it, and {back:,} back"]


def loop_place(loop: LoopOutcome, lines: Sequence[str]) -> str:
    where = "" if loop.origin is None else places([lines[loop.origin]])
    return f"the loop at {where}" if where else "a loop"


def _loops(report: Report, lines: Sequence[str], unrolled: Unrolled) -> Iterator[str]:
    listed: list[tuple[str, str, str, tuple[str, ...]]] = [
        (
            "" if loop.origin is None else places([lines[loop.origin]]),
            loop.fate,
            loop.why,
            loop.rules,
        )
        for loop in report.loops
    ]
    listed += ((line, "unrolled", why, ()) for line, why in unrolled)
    for number, (where, fate, why, rules) in enumerate(listed, 1):
        title = f"loop {number} of {len(listed)}", where and f"({where})", fate
        yield from [""] * (number == 1)
        yield printable("   ".join(filter(None, title)))
        yield from field("why", [why])
        yield from field("rules", [", ".join(rules)]) if rules else ()


def scope_heading(report: Report, number: int, lines: Sequence[str]) -> str:
    scope = report.scopes[number]
    where = "" if scope.origin is None else places([lines[scope.origin]])
    what = {"loop": f"loop {scope.counter}", "then": "if", "else": "else"}[scope.kind]
    trips = f"{scope.trips} trips" if scope.trips else "until it ends"
    if not scope.trips.isdecimal():
        trips += f", taken as {scope.runs:,.0f}"
    if scope.threads > 1:
        trips += f", shared among {scope.threads} threads"
    seconds = sum(k.seconds * k.runs for k in report.kernels if number in k.within)
    parts = what, where and f"({where})", trips * (scope.kind == "loop")
    return printable("   ".join([*filter(None, parts), f"predicted {duration(seconds)} in all"]))


def _derivation(report: Report, lines: Sequence[str]) -> Iterator[str]:
    """With no step, only the forms that came close or were ruled out are worth a mention."""
    found = report.derivation
    forms = [form for form in found.lost if found.steps or form.fused or form.objection]
    steps, lost = entries(found.steps[:_MOST_STEPS], forms[:_MOST_LOST], report.seconds, lines)
    sections = (
        ("step", steps, len(found.steps) + found.more_steps),
        ("rival", lost, len(found.lost) + found.more_lost),
    )
    for noun, shown, count in sections:
        for number, entry in enumerate(shown, 1):
            title = f"{noun} {number} of {count}", ", then ".join(entry.rules), entry.remark
            yield from [""] * (number == 1)
            yield printable("   ".join(filter(None, title)))
            for name, value in entry.fields:
                yield from field(name, value)
        if shown and count > len(shown):
            yield f"and {plural(count - len(shown), f'more {noun}')}: see Program.report"


def entries(
    steps: Sequence[Rewrite], lost: Sequence[LostForm], seconds: float, lines: Sequence[str]
) -> tuple[list[Entry], list[Entry]]:
    """Each name is explained where it first appears. `seconds` are the chosen program's."""
    known: set[str] = set()
    backwards = {(step.after, step.before): number for number, step in enumerate(steps, 1)}

    def legend(change: Rewrite) -> list[tuple[str, Sequence[str]]]:
        new = [_meaning(term, lines) for term in change.terms if term.name not in known]
        known.update(term.name for term in change.terms)
        return [("where", new)] if new else []

    def step(change: Rewrite) -> Entry:
        fields = [("before", [change.before]), ("after", [change.after]), *legend(change)]
        return Entry(change.rules, _place(change, lines), fields)

    def rival(form: LostForm) -> Entry:
        change, total = form.change, seconds + form.extra_seconds
        how = "predicted" if form.fused else "estimated"
        price = f"{how} {duration(total)}, {compared(total, seconds)}"
        if not change.after:
            return Entry((), f"the program as written   {price}", ())
        fields = [("ruled out", [OBJECTIONS[form.objection]])] if form.objection else []
        if number := backwards.get((change.before, change.after)):
            return Entry((), f"without step {number}   {price}", fields)
        sides = [("chosen", [change.before]), ("instead", [change.after]), *legend(change)]
        parts = "" if change.rules else "not rewritten", _place(change, lines), price
        return Entry(change.rules, "   ".join(filter(None, parts)), [*sides, *fields])

    return [*map(step, steps)], [*map(rival, lost)]


def _place(change: Rewrite, lines: Sequence[str]) -> str:
    where = places(lines[n] for n in change.origins)
    if change.count > 1:
        more = ", ..." if change.count > len(change.origins) else ""
        where = f"{change.count} places: {where}{more}" if where else f"{change.count} places"
    return f"({where})" if where else ""


def _meaning(term: NamedTerm, lines: Sequence[str]) -> str:
    if term.definition:
        return f"{term.name} = {term.definition}"
    where = "" if term.origin is None else places([lines[term.origin]])
    what = f"the {term.operation} at {where}" if where else f"the {term.operation}"
    if term.operation == "constant":
        what = "a constant"
    return f"{term.name} is {what}, {term.type}"


def heading(report: Report) -> str:
    count = plural(len(report.kernels), "kernel")
    predicted = f"predicted {duration(report.seconds)}"
    if report.steps:
        count += f" and {plural(len(report.steps), 'library step')}"
        predicted += " without the libraries"
    return f"{count} for {printable(report.target)}, {predicted}"


def notes(report: Report) -> Iterator[tuple[str, str]]:
    if report.guarded:
        yield (
            "guarded",
            "a call runs as written if a value that those rules made is out of range, or cancels",
        )
    for phase in report.stats.phases:
        if phase.stop != "saturated":
            yield "budget", f"{stopped(phase)}; the program is correct, but may not be the quickest"
    if (tuning := report.stats.tuning).measured:
        default, best = duration(tuning.default_seconds), duration(tuning.best_seconds)
        found = f"{tuning.measured} schedules measured: the model's took {default}, this {best}"
        yield "tuning", found


def stopped(phase: Phase) -> str:
    runaway = f", as {phase.runaway} kept matching" if phase.runaway else ""
    return f"the {phase.name} phase stopped at its {phase.stop}{runaway}"


def predicted(kernel: KernelReport) -> str:
    return f"predicted {duration(kernel.seconds)}, bound by {kernel.bound}"


def computes(kernel: KernelReport, lines: Sequence[str]) -> str:
    where = places(lines[n] for n in kernel.origins)
    return (", ".join(kernel.operations) or "a copy") + (f"   ({where})" if where else "")


def fields(kernel: KernelReport, lines: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    yield "computes", [computes(kernel, lines)]
    yield "schedule", kernel.schedule
    if kernel.rules:
        yield "rules", [counted(kernel.rules)]
    if other := kernel.runner_up:
        versus = compared(other.seconds, kernel.seconds)
        first = f"predicted {duration(other.seconds)}, {versus}; it differs in:"
        yield "runner-up", [first, *other.differences]


def compared(seconds: float, base: float) -> str:
    """As in "12% slower" or "2.5 times as quick"."""
    if abs(seconds - base) <= base * 1e-3:
        return "the same"
    slow, quick = max(seconds, base), min(seconds, base)
    if slow < 1.995 * quick:
        percent = 100 * (slow - quick) / base
        return f"{percent:.{int(percent < 1)}f}% {'slower' if seconds > base else 'quicker'}"
    ratio = f"{slow / quick:,.{int(slow < 10 * quick)}f} times" if quick else "many times"
    return f"{ratio} as {'slow' if seconds > base else 'quick'}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(seconds: float) -> str:
    unit, scale = next(
        u for u in (("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 0)) if seconds >= u[1]
    )
    return f"{seconds / (scale or 1e-9):.3g} {unit}"


def field(name: str, paragraphs: Sequence[str]) -> list[str]:
    paragraphs = [*map(printable, paragraphs)]
    wrapper = textwrap.TextWrapper(88, break_on_hyphens=False, break_long_words=False)
    wrapper.subsequent_indent = "  " if len(paragraphs) > 1 else ""
    glued = (_UNBROKEN.sub(lambda part: part[0].replace(" ", "\0"), text) for text in paragraphs)
    lines = [line.replace("\0", " ") for text in glued for line in wrapper.wrap(text)]
    if name in _LINES:  # each line is one thing, to be searched for
        lines = list(paragraphs)
    return [f"  {'' if n else name:9} {line}" for n, line in enumerate(lines)]


def counted(rules: Mapping[str, int]) -> str:
    return ", ".join(f"{rule} x{n}" if n > 1 else rule for rule, n in rules.items())


def places(lines: Iterable[str]) -> str:
    """model.py:12-13,20 for code, and model.onnx:/fc/MatMul to /fc/Add for a graph's nodes."""
    files, nodes = defaultdict(set), []
    for line in lines:
        file, _, number = line.rpartition(":")
        if file and number.isdecimal():
            files[file].add(int(number))
        elif file:
            nodes.append(line)
    spans = nodes[:1]
    if len(set(nodes)) > 1:
        spans[0] += f" to {nodes[-1].partition(':')[2]}"
    for file, numbers in files.items():
        starts = sorted(n for n in numbers if n - 1 not in numbers)
        ends = sorted(n for n in numbers if n + 1 not in numbers)
        runs = (f"{a}" if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))
        spans.append(f"{file}:{','.join(runs)}")
    return ", ".join(spans)
