"""A report as text: what `Program.explain` prints, in pieces that the tools use too."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from eggtile.errors import printable
from eggtile.report.records import KernelReport, Report
from eggtile.saturate.phase import Phase

_UNBROKEN = re.compile(r"\[[\d, ]+\]| x\d+\b")  # a shape, or a count after a name


def explain(report: Report, lines: Sequence[str]) -> str:
    """`lines` has the source line of each tensor that was traced."""
    text = [heading(report)]
    if report.algebra:
        text += field("algebra", [counted(report.algebra)])
    for name, note in notes(report):
        text += field(name, [note])
    for number, kernel in enumerate(report.kernels, 1):
        place = f"kernel {number} of {len(report.kernels)}"
        text += ["", f"{place}   {kernel.results}   {predicted(kernel)}"]
        for name, value in fields(kernel, lines):
            text += field(name, value)
    return "\n".join(text)


def heading(report: Report) -> str:
    count = plural(len(report.kernels), "kernel")
    return f"{count} for {printable(report.target)}, predicted {duration(report.seconds)}"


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
    if name in ("schedule", "runner-up", "budget"):  # each line is one thing, to be searched for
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
