"""The record of one comparison, and its form in JSON. Times are in seconds."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

OURS = "eggtile"


@dataclass
class Row:
    """One workload. The mappings are keyed by peer."""

    name: str
    suite: str
    kind: str
    data_bytes: int
    floor: float
    times: dict[str, float] = field(default_factory=dict)
    compile_times: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    cache_hit: float | None = None
    hit_imports_egglog: bool | None = None
    peak_bytes: int | None = None

    @property
    def best_peer(self) -> str | None:
        return min((peer for peer in self.times if peer != OURS), key=self.times.get, default=None)

    def speedup(self, peer: str | None = None) -> float | None:
        """How many times faster eggtile is than `peer`, or than the best peer."""
        peer = peer or self.best_peer
        if OURS not in self.times or peer not in self.times:
            return None
        return self.times[peer] / self.times[OURS]


@dataclass
class Run:
    size: str
    setting: dict[str, str]  # The machine, the versions and the method, in words.
    rows: list[Row] = field(default_factory=list)
    tiny_call: float | None = None

    def row(self, name: str) -> Row | None:
        return next((row for row in self.rows if row.name == name), None)

    def suites(self) -> dict[str, list[Row]]:
        suites: dict[str, list[Row]] = {}
        for row in self.rows:
            suites.setdefault(row.suite, []).append(row)
        return suites

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: str | Path) -> "Run":
        fields = json.loads(Path(path).read_text())
        return cls(**{**fields, "rows": [Row(**row) for row in fields["rows"]]})


def borrow(row: Row, stored: Row, peers: Iterable[str]) -> None:
    """Gives `row` the stored figures of `peers`."""
    for peer in peers:
        for new, old in (
            (row.times, stored.times),
            (row.compile_times, stored.compile_times),
            (row.failures, stored.failures),
        ):
            if peer in old:
                new[peer] = old[peer]


def geometric_mean(values: Iterable[float | None]) -> float | None:
    """The mean of all the values, or None if any is missing: a failure must not improve it."""
    values = list(values)
    return statistics.geometric_mean(values) if values and None not in values else None


def median(values: Iterable[float | None]) -> float | None:
    """The middle value, which a few large wins cannot carry. It too is None if any is missing."""
    values = list(values)
    return statistics.median(values) if values and None not in values else None
