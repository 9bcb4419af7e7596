"""The record of one run, and its form in JSON. Times are in seconds."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

FORMAT, VERSION = "eggtile-saturation", 1


@dataclass
class Case:
    """One compile. If it has a `failure`, its figures are those at the moment it ended."""

    family: str
    size: int
    target: str
    failure: str | None = None
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak_bytes: int | None = None
    tensors: int | None = None
    kernels: int | None = None
    gap: float | None = None  # the search's predicted cost over that of enumeration
    gap_failure: str | None = None
    stats: dict | None = None

    @property
    def name(self) -> str:
        return f"{self.family} {self.size} on {self.target}"

    @property
    def nodes(self) -> int:
        """The size of the larger e-graph."""
        return max(phase["nodes"] for phase in self.stats["phases"])

    def phases(self) -> dict[str, tuple[int, float]]:
        """Nodes and seconds by name, over all the times that a phase ran."""
        found: dict[str, tuple[int, float]] = {}
        for phase in self.stats["phases"]:
            nodes, seconds = found.get(phase["name"], (0, 0.0))
            found[phase["name"]] = max(nodes, phase["nodes"]), seconds + phase["seconds"]
        return found

    def steps(self) -> dict[str, float]:
        """Seconds by step. "other" is tracing, imports, the cache and loading the code."""
        steps = self.stats["seconds"]
        return {**steps, "other": max(0.0, self.seconds - sum(steps.values()))}


@dataclass
class Worth:
    """The time of a call with all the rules, and `without` a group, a file or a rule."""

    family: str
    size: int
    target: str
    without: str
    failure: str | None = None
    seconds_with: float | None = None
    seconds_without: float | None = None
    same_code: bool = False

    @property
    def name(self) -> str:
        return f"{self.family} {self.size} on {self.target}"

    @property
    def ratio(self) -> float | None:
        return None if self.failure else self.seconds_without / self.seconds_with


@dataclass
class Run:
    setting: dict[str, str]  # the machine, the versions and the options, in words
    cases: list[Case] = field(default_factory=list)
    worth: list[Worth] = field(default_factory=list)

    def compiled(self) -> list[Case]:
        return [case for case in self.cases if not case.failure]

    def series(self) -> dict[tuple[str, str], list[Case]]:
        """The cases that compiled, by family and target, smallest first."""
        found: dict[tuple[str, str], list[Case]] = {}
        for case in self.compiled():
            found.setdefault((case.family, case.target), []).append(case)
        return {key: sorted(cases, key=lambda c: c.size) for key, cases in found.items()}

    def save(self, path: Path) -> None:
        record = {"format": FORMAT, "version": VERSION, **asdict(self)}
        path.write_text(json.dumps(record, indent=1) + "\n", "utf-8")


class NotARun(ValueError):
    """A file that holds no record which this version can read."""


def load(path: str | Path) -> Run:
    refusal = f"{path} is not a result of `python -m bench.saturation`"
    try:
        record = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise NotARun(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise NotARun(f"{refusal}: it is not JSON") from None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise NotARun(f'{refusal}: it lacks "format": "{FORMAT}"')
    if (version := record.get("version")) != VERSION:
        raise NotARun(f"{path} has version {version}, and this reads {VERSION}; run it afresh")
    try:
        cases = [_row(Case, row) for row in record["cases"]]
        run = Run(dict(record["setting"]), cases, [_row(Worth, row) for row in record["worth"]])
        _require_figures(run)
    except KeyError as error:
        raise NotARun(f"{refusal}: it lacks {error}") from None
    except (TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise NotARun(f"{refusal}: it is damaged ({error})") from None
    return run


def _row(kind: type, row: dict[str, Any]) -> Any:
    """Keys that `kind` lacks are passed over, so a later release may add some."""
    for f in fields(kind):
        if not isinstance(row[f.name], f.type):
            raise TypeError(f'"{f.name}" is {row[f.name]!r}')
    return kind(**{f.name: row[f.name] for f in fields(kind)})


def _require_figures(run: Run) -> None:
    """Raises unless each row that did not fail has the numbers which reports read."""
    figures = [row.ratio for row in run.worth if not row.failure]
    for case in run.compiled():
        figures += [case.cpu_seconds, case.peak_bytes, case.nodes, *case.steps().values()]
        figures += [seconds for _, seconds in case.phases().values()]
        for rule in case.stats["rules"].values():
            figures += [rule["matches"], rule["seconds"], rule["uses"]]
    if not all(isinstance(figure, int | float) for figure in figures):
        raise TypeError("a figure is not a number")
