"""A run as Markdown tables."""

from collections import defaultdict

from bench.saturation.record import Case, Run, Worth
from bench.saturation.targets import judge
from bench.table import figure, markdown

MOST_RULES = 10


def page(run: Run) -> str:
    verdicts = [[v.target, v.status, v.detail] for v in judge(run)]
    largest = [cases[-1] for cases in run.series().values()]
    sections = {
        "Targets": run.cases and markdown(["Target", "Status", "Measured"], verdicts, left=3),
        "Compiles": run.cases and _compiles(run),
        "Seconds by step, at the largest size": largest and _steps(largest),
        "The rules that took longest, over all compiles": largest and _rules(run),
        "What rules are worth": run.worth and _worth(run.worth),
        "Failures": "\n".join(_failures(run)),
        "Setting": "\n".join(f"- {key}: {text}" for key, text in run.setting.items()),
    }
    return join(sections)


def join(sections: dict[str, object]) -> str:
    return "\n\n".join(f"### {title}\n\n{text}" for title, text in sections.items() if text) + "\n"


def stops(case: Case) -> str:
    """The phases that ended short of a fixed point, and the rules that were named for it."""
    found = []
    for phase in case.stats["phases"]:
        if phase["stop"] != "saturated":
            named = phase.get("runaway")
            named = named if isinstance(named, str) else ", ".join(named or ())
            found.append(f"{phase['name']}: {phase['stop']}" + f" ({named})" * bool(named))
    return "; ".join(dict.fromkeys(found)) or "saturated"


def _compiles(run: Run) -> str:
    def row(case: Case) -> list[str]:
        counts = [None] * 3 if case.failure else [case.tensors, case.nodes, case.kernels]
        return [
            case.family,
            case.target,
            "failed" if case.failure else stops(case),
            f"{case.size:,}",
            *("-" if count is None else f"{count:,}" for count in counts),
            figure(case.seconds),
            figure(case.cpu_seconds),
            figure(case.peak_bytes, 1e-6),
            "-" if case.gap is None else f"{case.gap - 1:+.1%}",
        ]

    header = ["Family", "Target", "Stop", "Size", "Tensors", "Nodes", "Kernels"]
    return markdown([*header, "Wall, s", "CPU, s", "Peak, MB", "Gap"], map(row, run.cases), left=3)


def _steps(cases: list[Case]) -> str:
    names = list(dict.fromkeys(name for case in cases for name in case.steps()))
    body = [[case.name, *(f"{case.steps().get(n, 0):.2f}" for n in names)] for case in cases]
    return markdown(["Case", *names], body)


def rule_totals(cases: list[Case]) -> dict[str, dict[str, float]]:
    totals = defaultdict(lambda: {"matches": 0, "seconds": 0.0, "uses": 0})
    for case in cases:
        for name, figures in case.stats["rules"].items():
            for key in totals[name]:
                totals[name][key] += figures[key]
    return dict(totals)


def _rules(run: Run) -> str:
    ranked = sorted(rule_totals(run.compiled()).items(), key=lambda item: -item[1]["seconds"])
    body = [
        [cell(name), f"{rule['seconds']:.3f}", f"{rule['matches']:,}", f"{rule['uses']:,}"]
        for name, rule in ranked[:MOST_RULES]
    ]
    return markdown(["Rule", "Seconds", "Matches", "Uses"], body)


def worth_text(row: Worth) -> str:
    return "failed" if row.failure else "same code" if row.same_code else f"{figure(row.ratio)}x"


def _worth(rows: list[Worth]) -> str:
    names = list(dict.fromkeys(row.without for row in rows))
    programs: dict[str, dict[str, Worth]] = defaultdict(dict)
    for row in rows:
        programs[row.name][row.without] = row
    body = [
        [
            program,
            figure(max(row.seconds_with or 0 for row in found.values()), 1e3),
            *(worth_text(found[name]) if name in found else "-" for name in names),
        ]
        for program, found in programs.items()
    ]
    return markdown(["Program", "All rules, ms", *(f"Without {cell(n)}" for n in names)], body)


def cell(text: str) -> str:
    """A user's name for a rule or a file, as text in a table."""
    return "`" + " ".join(text.replace("`", "'").split()).replace("|", "\\|") + "`"


def _failures(run: Run) -> list[str]:
    reasons = [(case.name, case.failure) for case in run.cases]
    reasons += [(f"{case.name}, enumeration", case.gap_failure) for case in run.cases]
    reasons += [(f"{row.name}, without {cell(row.without)}", row.failure) for row in run.worth]
    return [f"- {name}: {reason.splitlines()[0][:300]}" for name, reason in reasons if reason]
