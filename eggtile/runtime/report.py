"""What a program says about itself. It reads the plain data that `eggtile.describe` makes."""

import copy
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Kernel:
    """One launch of a program. The wording of `schedule` is for people, and may change."""

    operations: tuple[str, ...]  # by their NumPy names, in order
    schedule: str
    rules: tuple[str, ...]
    predicted_seconds: float


def kernels(report: dict[str, Any]) -> tuple[Kernel, ...]:
    return tuple(
        Kernel(tuple(k["operations"]), "\n".join(k["schedule"]), tuple(k["rules"]), k["seconds"])
        for k in report["kernels"]
    )


def stats(report: dict[str, Any]) -> dict[str, Any]:
    return copy.deepcopy(report["stats"])  # type: ignore[no-any-return]


def explain(report: dict[str, Any], lines: Sequence[str]) -> str:
    """`lines` has the source line of each tensor that was traced."""
    count = len(report["kernels"])
    total = duration(sum(k["seconds"] for k in report["kernels"]))
    text = [f"{count} kernel{'s' * (count != 1)} for {report['target']}, predicted {total}"]
    text += _field("algebra", [_counted(report["algebra"])] if report["algebra"] else [])
    for phase in report["stats"]["phases"]:
        if phase["stop"] != "saturated":
            text += _field("budget", [f"the {phase['name']} phase stopped at its {phase['stop']}"])
    if (tuning := report["stats"]["tuning"])["measured"]:
        default, best = duration(tuning["default_seconds"]), duration(tuning["best_seconds"])
        found = f"{tuning['measured']} schedules measured: the model's took {default}, this {best}"
        text += _field("tuning", [found])
    for number, k in enumerate(report["kernels"], 1):
        predicted = f"predicted {duration(k['seconds'])}, bound by {k['bound']}"
        text += ["", f"kernel {number} of {count}   {k['results']}   {predicted}"]
        where = _places(lines[n] for n in k["origins"])
        computes = ", ".join(k["operations"]) or "a copy"
        text += _field("computes", [*_wrapped(computes + (f"   ({where})" if where else ""))])
        text += _field("schedule", k["schedule"])
        text += _field("rules", _wrapped(_counted(k["rules"])))
        if other := k["runner_up"]:
            text += _field("runner-up", [f"{other['schedule']}: {duration(other['seconds'])}"])
    return "\n".join(text)


def duration(seconds: float) -> str:
    unit, scale = next(
        u for u in (("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 0)) if seconds >= u[1]
    )
    return f"{seconds / (scale or 1e-9):.3g} {unit}"


def _field(name: str, lines: Sequence[str]) -> list[str]:
    return [f"  {name * (n == 0):9} {line}" for n, line in enumerate(lines)]


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, 88, break_on_hyphens=False, break_long_words=False)


def _counted(rules: dict[str, int]) -> str:
    return ", ".join(rule + f" x{n}" * (n > 1) for rule, n in rules.items())


def _places(lines: Iterable[str]) -> str:
    """model.py:12-13, model.py:20"""
    files = defaultdict(set)
    for line in lines:
        file, _, number = line.rpartition(":")
        if file and number.isdecimal():
            files[file].add(int(number))
    places = []
    for file, numbers in files.items():
        starts = sorted(n for n in numbers if n - 1 not in numbers)
        ends = sorted(n for n in numbers if n + 1 not in numbers)
        runs = (f"{a}" if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))
        places.append(f"{file}:{','.join(runs)}")
    return ", ".join(places)
