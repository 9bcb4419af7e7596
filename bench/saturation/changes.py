"""What changed between two runs: by target, case, step, phase and rule."""

from collections.abc import Iterator

from bench.saturation.record import Case, Run
from bench.saturation.report import cell, join, rule_totals, stops, worth_text
from bench.saturation.targets import judge
from bench.table import markdown

# A time is listed if it moved by both this factor and these seconds. Counts are exact.
NOISE, LEAST_SECONDS = 1.2, 0.05

Pair = tuple[Case, Case]


def page(old: Run, new: Run) -> str:
    before, after = ({case.name: case for case in run.cases} for run in (old, new))
    shared = [(before[name], case) for name, case in after.items() if name in before]
    pairs = [(a, b) for a, b in shared if not a.failure and not b.failure]
    alone = [f"- {name}: only in the old run" for name in before if name not in after]
    alone += [f"- {name}: only in the new run" for name in after if name not in before]
    setting = [
        f"- {key}: {old.setting.get(key, 'none')} -> {new.setting.get(key, 'none')}"
        for key in old.setting | new.setting
        if old.setting.get(key) != new.setting.get(key)
    ]
    verdicts = [
        [a.target, f"{a.status} -> {b.status}"]
        for a, b in zip(judge(old), judge(new), strict=True)
        if a.status != b.status
    ]
    cases = ["Case", "Wall, s", "CPU, s", "Peak, MB", "Nodes", "Kernels", "Gap"]
    sections = {
        "Setting": "\n".join(setting),
        "Targets": verdicts and _table(["Target", "Status"], verdicts, 2),
        "Cases": _table(cases, [_case(*pair) for pair in shared], 1)
        if shared
        else "The runs have no case in common.",
        "Steps and phases": pairs and _table(["Case", "What", "Change"], _phases(pairs), 2),
        "Rules, over the cases that both runs compiled": pairs
        and _table(["Rule", "Matches", "Uses", "Seconds"], _rules(pairs), 1),
        "What rules are worth": _worth(old, new),
        "Not compared": "\n".join(alone),
    }
    return join(sections)


def _table(header: list[str], rows: Iterator[list[str]] | list[list[str]], left: int) -> str:
    rows = list(rows)
    return markdown(header, rows, left) if rows else "No change."


def _change(old: float | None, new: float | None, form: str = ",") -> str:
    a, b = ("-" if value is None else format(value, form) for value in (old, new))
    share = f" ({new / old - 1:+.0%})" if old and new else ""
    return a if a == b else f"{a} -> {b}{share}"


def _moved(old: float, new: float) -> bool:
    return abs(new - old) >= LEAST_SECONDS and max(old, new) >= NOISE * min(old, new)


def _case(old: Case, new: Case) -> list[str]:
    def figures(case: Case) -> list[float | None]:
        if case.failure:
            return [None] * 6
        megabytes = case.peak_bytes / 1e6
        return [case.seconds, case.cpu_seconds, megabytes, case.nodes, case.kernels, case.gap]

    notes = {(1, 1): ": fails in both", (0, 1): ": now fails", (1, 0): ": now compiles"}
    name = new.name + notes.get((bool(old.failure), bool(new.failure)), "")
    forms = (".2f", ".2f", ".0f", ",", ",", ".3f")
    return [name, *map(_change, figures(old), figures(new), forms)]


def _phases(pairs: list[Pair]) -> Iterator[list[str]]:
    for old, new in pairs:
        before, after = old.steps(), new.steps()
        for name in before | after:
            if _moved(a := before.get(name, 0), b := after.get(name, 0)):
                yield [new.name, f"step {name}, s", _change(a, b, ".2f")]
        before, after = old.phases(), new.phases()
        for name in before | after:
            (m, a), (n, b) = before.get(name, (0, 0)), after.get(name, (0, 0))
            if m != n:
                yield [new.name, f"phase {name}, nodes", _change(m, n)]
            if _moved(a, b):
                yield [new.name, f"phase {name}, s", _change(a, b, ".2f")]
        if stops(old) != stops(new):
            yield [new.name, "stop", f"{stops(old)} -> {stops(new)}"]


def _rules(pairs: list[Pair]) -> Iterator[list[str]]:
    before, after = (rule_totals(list(cases)) for cases in zip(*pairs, strict=True))
    absent = {"matches": 0, "uses": 0, "seconds": 0}
    for name in sorted(before | after):
        a, b = before.get(name, absent), after.get(name, absent)
        counts = [(a[key], b[key]) for key in ("matches", "uses")]
        if any(m != n for m, n in counts) or _moved(a["seconds"], b["seconds"]):
            seconds = _change(a["seconds"], b["seconds"], ".3f")
            yield [cell(name), *(_change(m, n) for m, n in counts), seconds]


def _worth(old: Run, new: Run) -> str:
    before = {(row.name, row.without): row for row in old.worth}
    rows = [
        [
            b.name,
            cell(b.without),
            _change(*(row.seconds_with and row.seconds_with * 1e3 for row in (a, b)), ".2f"),
            " -> ".join(dict.fromkeys(map(worth_text, (a, b)))),
        ]
        for b in new.worth
        if (a := before.get((b.name, b.without)))
    ]
    return markdown(["Program", "Without", "All rules, ms", "Slower by"], rows, 2) if rows else ""
