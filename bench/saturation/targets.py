"""The project's targets for compile time, memory and the search, judged on a run."""

from collections.abc import Iterator

from bench.saturation.record import Case, Run
from bench.targets import Verdict

GROWTH = 12
GAP = 1.02


def judge(run: Run) -> list[Verdict]:
    return [
        _growth(run, "compile time", "seconds"),
        _growth(run, "memory", "peak_bytes"),
        _limit(run, "12 encoder layers compile in 6 s", "encoder", 12, "seconds", 6, "s"),
        _limit(run, "12 encoder layers compile in 500 MB", "encoder", 12, "peak_bytes", 500, "MB"),
        _limit(run, "A 3,000-step chain compiles in 10 s", "chain", 3000, "seconds", 10, "s"),
        _gap(run),
    ]


def tenfold(run: Run) -> Iterator[tuple[Case, Case]]:
    """Each case that compiled, with the case of ten times its size, which may have failed."""
    cases = {(case.family, case.target, case.size): case for case in run.cases}
    for small in run.compiled():
        if large := cases.get((small.family, small.target, 10 * small.size)):
            yield small, large


def _growth(run: Run, what: str, measure: str) -> Verdict:
    target = f"Ten times the graph: at most {GROWTH} times the {what}"
    ratios, failed = {}, []
    for small, large in tenfold(run):
        name = f"{small.family} {small.size} to {large.size} on {small.target}"
        if large.failure:
            failed.append(f"{large.name} failed")
        else:
            ratios[name] = getattr(large, measure) / getattr(small, measure)
    return _worst(target, ratios, GROWTH, "{:.1f}x", failed, "no two sizes are tenfold apart")


def _limit(
    run: Run, target: str, family: str, size: int, measure: str, most: float, unit: str
) -> Verdict:
    cases = [case for case in run.cases if (case.family, case.size) == (family, size)]
    if not cases:
        return Verdict(target, "open", "not run")
    scale, digits = (1e6, 0) if unit == "MB" else (1, 1)
    values = {case.target: None if case.failure else getattr(case, measure) for case in cases}
    detail = "; ".join(
        f"failed on {name}" if value is None else f"{value / scale:.{digits}f} {unit} on {name}"
        for name, value in values.items()
    )
    met = all(value is not None and value <= most * scale for value in values.values())
    return Verdict(target, "met" if met else "missed", detail)


def _gap(run: Run) -> Verdict:
    target = f"The search is within {GAP - 1:.0%} of enumeration, wherever that finishes"
    gaps = {case.name: case.gap - 1 for case in run.cases if case.gap is not None}
    return _worst(target, gaps, GAP - 1, "{:+.1%}", [], "no enumeration finished")


def _worst(
    target: str, values: dict[str, float], most: float, form: str, failed: list[str], absent: str
) -> Verdict:
    if not values and not failed:
        return Verdict(target, "open", absent)
    ranked = sorted(values, key=values.get, reverse=True)
    over = [f"{form.format(values[name])} for {name}" for name in ranked if values[name] > most]
    if over or failed:
        return Verdict(target, "missed", "; ".join(over + failed))
    detail = f"the worst of {len(values)} is {form.format(values[ranked[0]])}, for {ranked[0]}"
    return Verdict(target, "met", detail)
