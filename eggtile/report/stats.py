"""What a compile cost, and what each rule did: the data behind `Program.stats`."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from eggtile.extract.schedule import Plan
from eggtile.extract.tune import Tuning
from eggtile.report.records import RuleStats, Stats
from eggtile.saturate.phase import Phase

VERSION = 1  # of the JSON. Keys may be added within a version, and none may change.
STEPS = (
    "algebra_saturation", "algebra_extraction", "schedule_saturation", "search", "lowering",
    "code_generation",
)  # fmt: skip


class Stopwatch:
    """Seconds for each step of a compile."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(STEPS, 0.0)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Less the time of any steps within it."""
        self.seconds.setdefault(name, 0.0)
        start = time.perf_counter() - sum(self.seconds.values())
        yield
        self.seconds[name] += time.perf_counter() - sum(self.seconds.values()) - start


def gather(
    plan: Plan, algebra: Sequence[str], phases: Sequence[Phase], tuning: Tuning, watch: Stopwatch
) -> Stats:
    uses = Counter([*algebra, *(rule for launch in plan.launches for rule in launch.kernel.rules)])
    names = {*uses, *(rule for phase in phases for rule in (*phase.matches, *phase.rule_seconds))}
    rules = {
        name: RuleStats(
            matches=sum(phase.matches.get(name, 0) for phase in phases),
            seconds=sum(phase.rule_seconds.get(name, 0.0) for phase in phases),
            uses=uses[name],
        )
        for name in sorted(names)
    }
    return Stats(tuple(phases), rules, dict(watch.seconds), tuning)


def as_json(stats: Stats) -> dict[str, Any]:
    return {
        "version": VERSION,
        "phases": [_phase_as_json(phase) for phase in stats.phases],
        "rules": {name: figures._asdict() for name, figures in stats.rules.items()},
        "seconds": dict(stats.seconds),
        "tuning": asdict(stats.tuning),
    }


def _phase_as_json(phase: Phase) -> dict[str, Any]:
    data = asdict(phase)
    del data["rule_seconds"]  # those are under "rules"
    return data | {"history": list(data["history"])}
