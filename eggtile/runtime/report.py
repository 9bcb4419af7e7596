"""What a program says about itself. It reads the plain data that `extract.describe` makes."""

import copy
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from eggtile.errors import printable

Report: TypeAlias = Mapping[str, Any]

_UNBROKEN = re.compile(r"\[[\d, ]+\]| x\d+\b")  # a shape, or a count after a name


@dataclass(frozen=True)
class Kernel:
    """One launch of a program. The wording of `schedule` is for people, and may change."""

    operations: tuple[str, ...]  # by their NumPy names, in order
    schedule: str
    rules: tuple[str, ...]
    predicted_seconds: float


def kernels(report: Report) -> tuple[Kernel, ...]:
    return tuple(
        Kernel(tuple(k["operations"]), "\n".join(k["schedule"]), tuple(k["rules"]), k["seconds"])
        for k in report["kernels"]
    )


def stats(report: Report) -> dict[str, Any]:
    return copy.deepcopy(report["stats"])  # type: ignore[no-any-return]


def explain(report: Report, lines: Sequence[str]) -> str:
    """`lines` has the source line of each tensor that was traced."""
    count, text = len(report["kernels"]), [heading(report)]
    text += field("algebra", [counted(report["algebra"])] if report["algebra"] else [])
    for name, note in notes(report):
        text += field(name, [note])
    for number, k in enumerate(report["kernels"], 1):
        text += ["", f"kernel {number} of {count}   {k['results']}   {predicted(k)}"]
        for name, value in fields(k, lines):
            text += field(name, value)
    return "\n".join(text)


def seconds(report: Report) -> float:
    return float(sum(k["seconds"] for k in report["kernels"]))


def uses(report: Report) -> Counter[str]:
    """How often the program uses each rule."""
    counts = Counter[str](report["algebra"])
    for k in report["kernels"]:
        counts.update(k["rules"])
    return counts


def heading(report: Report) -> str:
    count = plural(len(report["kernels"]), "kernel")
    return f"{count} for {printable(report['target'])}, predicted {duration(seconds(report))}"


def notes(report: Report) -> Iterator[tuple[str, str]]:
    if report["guarded"]:
        yield (
            "guarded",
            "a call runs as written if a value that those rules made is out of range, or cancels",
        )
    for phase in report["stats"]["phases"]:
        if phase["stop"] != "saturated":
            yield "budget", f"{stopped(phase)}; the program is correct, but may not be the quickest"
    if (tuning := report["stats"]["tuning"])["measured"]:
        default, best = duration(tuning["default_seconds"]), duration(tuning["best_seconds"])
        found = f"{tuning['measured']} schedules measured: the model's took {default}, this {best}"
        yield "tuning", found


def stopped(phase: Report) -> str:
    runaway = f", as {phase['runaway']} kept matching" if phase["runaway"] else ""
    return f"the {phase['name']} phase stopped at its {phase['stop']}{runaway}"


def predicted(kernel: Report) -> str:
    return f"predicted {duration(kernel['seconds'])}, bound by {kernel['bound']}"


def computes(kernel: Report, lines: Sequence[str]) -> str:
    where = places(lines[n] for n in kernel["origins"])
    return (", ".join(kernel["operations"]) or "a copy") + (f"   ({where})" if where else "")


def fields(kernel: Report, lines: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    yield "computes", [computes(kernel, lines)]
    yield "schedule", kernel["schedule"]
    if kernel["rules"]:
        yield "rules", [counted(kernel["rules"])]
    if other := kernel["runner_up"]:
        versus = compared(other["seconds"], kernel["seconds"])
        first = f"predicted {duration(other['seconds'])}, {versus}; it differs in:"
        yield "runner-up", [first, *other["schedule"]]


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
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    unit, scale = next(
        u for u in (("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 0)) if seconds >= u[1]
    )
    return f"{seconds / (scale or 1e-9):.3g} {unit}"


def field(name: str, paragraphs: Sequence[str]) -> list[str]:
    paragraphs = [*map(printable, paragraphs)]
    wrapper = textwrap.TextWrapper(88, break_on_hyphens=False, break_long_words=False)
    wrapper.subsequent_indent = "  " * (len(paragraphs) > 1)
    glued = (_UNBROKEN.sub(lambda part: part[0].replace(" ", "\0"), text) for text in paragraphs)
    lines = [line.replace("\0", " ") for text in glued for line in wrapper.wrap(text)]
    if name in ("schedule", "runner-up", "budget"):  # each line is one thing, to be searched for
        lines = list(paragraphs)
    return [f"  {name * (n == 0):9} {line}" for n, line in enumerate(lines)]


def counted(rules: Mapping[str, int]) -> str:
    return ", ".join(rule + f" x{n}" * (n > 1) for rule, n in rules.items())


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
