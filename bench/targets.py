"""The project's targets for speed, compile time and memory, judged on a run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from bench.results import OURS, Row, Run, geometric_mean, median
from bench.variety import VARIETY
from bench.workloads import WORKLOADS

MAIN = list(WORKLOADS)
MEMORY_BOUND = [name for name, w in WORKLOADS.items() if w.kind == "memory"]
ONE_KERNEL = [name for name, w in WORKLOADS.items() if w.kind in ("memory", "fusion")]


@dataclass(frozen=True)
class Verdict:
    target: str
    status: str  # "met", "missed", or "open" while the run lacks the figures to tell
    detail: str


def judge(run: Run, smaller: Run | None = None) -> list[Verdict]:
    """Each target's verdict. `smaller` is a run at a tenth of the size, to judge growth by."""
    return [*_speed(run), *_costs(run), *(_growth(run, smaller) if smaller else ())]


def _speed(run: Run) -> Iterator[Verdict]:
    best = Row.speedup
    yield average("Main suite: at least 1.5x the best peer on average", run, MAIN, 1.5)
    yield each("Main suite: none under 0.9x the best peer", run, MAIN, best, least=0.9)
    yield each("Variety suite: none under 0.9x the best peer", run, list(VARIETY), best, least=0.9)
    yield average("Memory-bound: at least 1.0x the best peer on average", run, MEMORY_BOUND, 1.0)
    yield each("Both matmuls: 0.9x the best peer", run, ["matmul", "matmul_odd"], best, least=0.9)
    yield each(
        "Main suite: none under 0.8x NumPy", run, MAIN, lambda r: r.speedup("numpy"), least=0.8
    )


def _costs(run: Run) -> Iterator[Verdict]:
    target = "A tiny jitted call with captured state: under 5 µs"
    if run.tiny_call is None:
        yield Verdict(target, "open", "not measured")
    else:
        yield _verdict(target, run.tiny_call < 5e-6, True, f"{run.tiny_call * 1e6:.2f} µs")

    target = "Cold compile: at most 4x XLA's over the main suite"
    both = [r for r in _rows(run, MAIN) if {OURS, "xla"} <= r.compile_times.keys()]
    if both:
        ours, xla = (sum(r.compile_times[peer] for r in both) for peer in (OURS, "xla"))
        detail = f"{ours:.1f} s against {xla:.1f} s{_coverage(len(both), MAIN)}"
        yield _verdict(target, ours <= 4 * xla, len(both) == len(MAIN), detail)
    else:
        yield Verdict(target, "open", "not measured")

    def hit_ms(row: Row) -> float | None:
        return None if row.cache_hit is None else row.cache_hit * 1e3

    def extra_mb(row: Row) -> float | None:
        return None if row.peak_bytes is None else (row.peak_bytes - row.data_bytes) / 1e6

    yield each("Cache hit: under 50 ms", run, MAIN, hit_ms, most=50)
    yield each("Cache hit: imports of egglog", run, MAIN, lambda r: r.hit_imports_egglog, most=0)
    yield each("Fused programs: at most 8 MB beyond their data", run, ONE_KERNEL, extra_mb, most=8)


def _growth(run: Run, smaller: Run) -> Iterator[Verdict]:
    def growth(share: Callable[[Row], float | None]) -> Callable[[Row], float | None]:
        def of(row: Row) -> float | None:
            before = smaller.row(row.name)
            return share(row) / share(before) if before and share(before) and share(row) else None

        return of

    # Larger data falls out of the caches, so time is judged against the floor, which does too.
    time = growth(lambda r: r.times.get(OURS, 0) / r.floor)
    memory = growth(lambda r: (r.peak_bytes or 0) / r.data_bytes)
    yield each(
        "Ten times the work: time over the floor grows 1.5x at most", run, MAIN, time, most=1.5
    )
    yield each(
        "Ten times the work: memory over the data grows 2x at most", run, MAIN, memory, most=2
    )


def average(target: str, run: Run, names: list[str], least: float) -> Verdict:
    rows = _rows(run, names)
    if failed := [row.name for row in rows if OURS in row.failures]:
        return Verdict(target, "missed", f"{', '.join(failed)} failed")
    ratios = [row.speedup() for row in rows if row.speedup()]
    if not ratios:
        return Verdict(target, "open", "not measured")
    mean = geometric_mean(ratios)
    detail = f"{mean:.2f} (median {median(ratios):.2f}){_coverage(len(ratios), names)}"
    return _verdict(target, mean >= least, len(ratios) == len(names), detail)


def each(
    target: str,
    run: Run,
    names: list[str],
    figure: Callable[[Row], float | None],
    least: float = float("-inf"),
    most: float = float("inf"),
) -> Verdict:
    """A bound on every workload, which a single one can miss."""
    rows = _rows(run, names)
    figures = {row.name: figure(row) for row in rows if figure(row) is not None}
    misses = [f"{row.name} failed" for row in rows if OURS in row.failures]
    misses += [f"{name} {x:.3g}" for name, x in figures.items() if not least <= x <= most]
    if misses:
        return Verdict(target, "missed", ", ".join(misses))
    if not figures:
        return Verdict(target, "open", "not measured")
    worst = min(figures.values()) if least > float("-inf") else max(figures.values())
    detail = f"at worst {worst:.3g}{_coverage(len(figures), names)}"
    return _verdict(target, True, len(figures) == len(names), detail)


def _verdict(target: str, holds: bool, complete: bool, detail: str) -> Verdict:
    return Verdict(target, ("met" if holds else "missed") if complete else "open", detail)


def _rows(run: Run, names: list[str]) -> list[Row]:
    return [row for row in run.rows if row.name in names]


def _coverage(measured: int, names: list[str]) -> str:
    return "" if measured == len(names) else f", on {measured} of {len(names)} workloads"
