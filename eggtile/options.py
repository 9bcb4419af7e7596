"""The options of `optimize` and `jit`, checked."""

import copy
import inspect
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeAlias

from eggtile.errors import InvalidType, InvalidValue, RuleError, located
from eggtile.ir.custom import CustomOp
from eggtile.targets import Target, default_threads
from eggtile.targets.threads import MAX_THREADS

MATH = ("exact", "reorder", "fast")
MEMORY_LIMIT = 2 << 30

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Schedule: TypeAlias = Mapping[int, str | Mapping[str, Any]]


@dataclass(frozen=True)
class Pin:
    """What `schedule=` asks of one kernel: its runner-up, or else these steps."""

    runner_up: bool = False
    tile: tuple[int, ...] | None = None
    block: int | None = None


@dataclass(frozen=True)
class Budget:
    """What one phase of saturation may spend."""

    nodes: int
    seconds: float


class Options:
    guards = True  # whether forms may be chosen that hold only for some values; not a user's choice
    fuses_all = False  # whether a graph is steps that are tiled in time; not a user's choice either
    trust_rules = False  # for a pickle that was made before there was a choice

    def __init__(
        self,
        target: str | os.PathLike[str] | Target = "host",
        *,
        rules: Paths = (),
        disable: str | Iterable[str] = (),
        math: str = "reorder",
        tune: float = 0,
        threads: int | None = None,
        node_limit: int | None = None,
        time_limit: float = 30,
        memory_limit: int = MEMORY_LIMIT,
        operations: CustomOp | Iterable[CustomOp] = (),
        force: str | Iterable[str] = (),
        schedule: Schedule | None = None,
        trust_rules: bool = False,
        **unknown: object,
    ) -> None:
        if unknown:
            known = ", ".join(list(inspect.signature(Options).parameters)[:-1])
            raise InvalidType(located(f"unknown option {min(unknown)!r}. The options are {known}."))
        if not isinstance(math, str) or math not in MATH:
            raise InvalidValue(located(f"math must be one of {', '.join(MATH)}, not {math!r}"))
        self.target = target if isinstance(target, Target) else Target(target)
        self.rules = tuple(map(_rule_file, _several("rules", rules, (str, os.PathLike))))
        self.disable = tuple(sorted(_several("disable", disable, (str,))))
        self.math = math
        self.tune = float(_number("tune", tune, Real, 0, 1e6))
        if threads is None:
            threads = default_threads(self.target)
        self.threads = int(_number("threads", threads, Integral, 1, MAX_THREADS))
        self.node_limit = node_limit
        if node_limit is not None:
            self.node_limit = int(_number("node_limit", node_limit, Integral, 0, 2**62))
        self.time_limit = float(_number("time_limit", time_limit, Real, 0, float("inf")))
        self.memory_limit = int(_number("memory_limit", memory_limit, Integral, 0, 2**62))
        self.operations: tuple[CustomOp, ...] = tuple(
            _several("operations", operations, (CustomOp,))
        )
        names = [operation.name for operation in self.operations]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InvalidValue(located(f"two operations are named {twice[0]}. Rename one."))
        self.force = tuple(sorted(_several("force", force, (str,))))
        if both := set(self.force) & set(self.disable):
            raise InvalidValue(located(f'rule "{min(both)}" is both forced and disabled'))
        self.schedule = _pins({} if schedule is None else schedule)
        if not isinstance(trust_rules, bool):
            raise InvalidType(located(f"trust_rules must be True or False, not {trust_rules!r}"))
        self.trust_rules = trust_rules

    def budget(self, default_nodes: int) -> Budget:
        return Budget(
            default_nodes if self.node_limit is None else self.node_limit, self.time_limit
        )

    def within(self, seconds: float) -> "Options":
        """These options, with a time limit of no more than that."""
        hurried = copy.copy(self)
        hurried.time_limit = min(self.time_limit, seconds)
        return hurried

    def unguarded(self) -> "Options":
        """These options, for code that is right whatever the values."""
        options = copy.copy(self)
        options.guards = False
        return options

    def fusing_all(self) -> "Options":
        """These options, for a graph that is to store nothing between its steps."""
        options = copy.copy(self)
        options.fuses_all = True
        return options

    def without(self, feature: str) -> "Options":
        if feature not in self.target.features:
            return self
        options = copy.copy(self)
        options.target = self.target.replace(features=set(self.target.features) - {feature})
        return options

    def __str__(self) -> str:
        """All that generated code depends on, but for tuning."""
        return repr({name: value for name, value in vars(self).items() if name != "tune"})


def _several(option: str, given: object, kinds: tuple[type, ...]) -> list[Any]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, kinds) else [given]
    for item in items:
        if not isinstance(item, kinds):
            what = {"rules": "paths", "operations": "Operations"}.get(option, "names")
            raise InvalidType(located(f"{option} takes {what}, not {item!r}"))
    return items


def _number(option: str, value: Any, kind: type, least: float, most: float) -> Any:
    if isinstance(value, bool) or not isinstance(value, kind):
        what = "an integer" if kind is Integral else "a number of seconds"
        raise InvalidType(located(f"{option} must be {what}, not {value!r}"))
    if not least <= value <= most:  # type: ignore[operator]
        allowed = f"from {least} to {most:g}" if most < 2**62 else f"at least {least}"
        raise InvalidValue(located(f"{option} must be {allowed}, not {value}"))
    return value


def _pins(schedule: object) -> dict[int, Pin]:
    usage = 'as in schedule={1: "runner-up", 2: {"tile": (64, 256), "block": 128}}'
    if not isinstance(schedule, Mapping):
        raise InvalidType(located(f"schedule maps the numbers of kernels to choices, {usage}"))
    pins = {}
    for key, asked in schedule.items():
        number = int(_number("a kernel's number", key, Integral, 1, 2**62))
        if isinstance(asked, str) and asked == "runner-up":
            pins[number] = Pin(runner_up=True)
        elif isinstance(asked, Mapping) and asked and asked.keys() <= {"tile", "block"}:
            tile, block = asked.get("tile"), asked.get("block")
            if tile is not None:
                sizes = tile if isinstance(tile, Iterable) else [tile]
                tile = tuple(int(_number("a tile's size", n, Integral, 1, 2**62)) for n in sizes)
            if block is not None:
                block = int(_number("block", block, Integral, 1, 2**62))
            pins[number] = Pin(False, tile, block)
        else:
            raise InvalidValue(
                located(f"cannot schedule kernel {key} by {asked!r}. Write it {usage}")
            )
    return dict(sorted(pins.items()))


def _rule_file(path: str | os.PathLike[str], limit: int = 1 << 20) -> tuple[str, str]:
    """A rule file's name and text. It holds at most `limit` bytes."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise RuleError(located(f"cannot read the rule file {path}: {error.strerror}")) from None
    except ValueError as error:
        raise RuleError(located(f"cannot read the rule file {path!r}: {error}")) from None
    if len(data) > limit:
        raise RuleError(f"{path}:1: a rule file holds at most {limit >> 20} MiB; split it")
    if data.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in data[:2]:
        raise RuleError(f"{path}:1: the file is UTF-16 or UTF-32, not UTF-8; save it as UTF-8")
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        return os.fspath(path), data.decode("utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = 1 + data.count(b"\n", 0, error.start)
        raise RuleError(f"{path}:{line}: this line is not UTF-8; save the file as that") from None
