"""The rules in force: the built-in files and the user's, less those that are disabled.

`rulebook` takes the user's files and options, and gives the commands for each e-graph:

    >>> rules = rulebook(files=[], disable=["minus-zero"], math="exact")
    >>> names = {command.name for command in rules.algebra}
    >>> "times-one" in names, "minus-zero" in names, "chain-left" in names
    (True, False, False)

The last is missing as its class, `reorder`, is one that `math="exact"` does not admit.
"""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from eggtile.errors import InvalidValue, RuleError, located
from eggtile.ir.custom import CustomOp
from eggtile.saturate.commands import (
    ALGEBRA,
    CUSTOM_OP_PREFIX,
    FUSION_TERMS,
    LOOP_TERMS_FILE,
    REDUCERS,
    TILING_TERMS,
    Command,
    Name,
    nearest,
)
from eggtile.saturate.reader import declare_operation, read

_FOLDER = Path(__file__).parent.parent / "rules"
_ENCODING = "encoding.egg"
# Every built-in file sees the names of these. A user's sees all but the encoding and the private.
_SCHEDULING = (FUSION_TERMS, TILING_TERMS, *REDUCERS)
_SHARED = (_ENCODING, "language.egg", *_SCHEDULING, LOOP_TERMS_FILE)
# These are private, as their formulas must be well formed.
_REDUCER_OFFERS = ("Carry", "Beside", "StandIn", "Tally")
_PRIVATE = (
    "Leaf", "Named", "joined", "equals", "no-peak", "read-once", "sought", "written-below", "type-",
    "made-",
)  # fmt: skip
GROUPS = {"algebra": ALGEBRA, "fusion": ("fusion",), "tiling": ("grids", "tiling")}
# These work on a loop that is kept, and in Python, as no e-graph holds where a term is computed.
HOIST, SHARE_TRIPS, SKEW_ROWS = "hoist", "share-trips", "skew-rows"
PASSES = {
    HOIST: "What no trip of a loop changes is computed once, before the loop.",
    SHARE_TRIPS: "Threads share the trips of a loop, if none depends on another and they are many.",
    SKEW_ROWS: "A few rows of a recurrence over a table run side by side, each behind the last.",
}


@dataclass(frozen=True)
class Rulebook:
    """The commands for each e-graph."""

    algebra: tuple[Command, ...]
    scheduling: tuple[Command, ...]
    operations: dict[str, CustomOp]  # by constructor
    loops: tuple[Command, ...] = ()


class _BuiltIn(NamedTuple):
    commands: dict[str, list[Command]]  # by file
    names: dict[str, Name]  # that the files share


@functools.cache
def _read_built_in(trusted: bool = True) -> _BuiltIn:
    """A test reads them as a user's files are read, so that each process need not."""
    files = sorted(path.relative_to(_FOLDER).as_posix() for path in _FOLDER.rglob("*.egg"))
    shared: dict[str, Name] = {}
    commands = {}
    for file in dict.fromkeys([*_SHARED, *files]):
        if file in _SHARED:
            scope, prefix = shared, ""
        else:
            scope, prefix = dict(shared), f"{Path(file).stem}."
        found = read((_FOLDER / file).read_text("utf-8"), file, scope, prefix, shared, trusted)
        commands[file] = [replace(command, built_in=True) for command in found]
    return _BuiltIn(commands, shared)


def _built_in_commands(*prefixes: str) -> list[Command]:
    """Those of the files whose paths start so, or of all."""
    found = []
    for file, commands in _read_built_in().commands.items():
        if not prefixes or file.startswith(prefixes):
            found += commands
    return found


def built_in_names() -> dict[str, Name]:
    """The names that the built-in files share, the private ones included."""
    return _read_built_in().names


def visible() -> dict[str, Name]:
    """The built-in names that a user's file may use."""
    return {
        key: name
        for key, name in built_in_names().items()
        if name.file != _ENCODING and not key.startswith(_PRIVATE) and key not in _REDUCER_OFFERS
    }


def _user_commands(
    files: Sequence[tuple[str, str]], operations: Sequence[CustomOp]
) -> list[Command]:
    scope = visible()
    commands = [c for op in operations for c in declare_operation(op.name, op._arity, scope)]
    for number, (file, text) in enumerate(files):
        commands += read(text, file, dict(scope), f"user{number}.", built_in_names())
    # A user's rule may share the name of a built-in one, or a new built-in would break it.
    taken: dict[str, Command] = {}
    for rule in (command for command in commands if command.name):
        if rule.ruleset == "kernels":
            raise RuleError(f"{rule.where}: the ruleset kernels is closed; use fusion")
        if rule.name in GROUPS:
            raise RuleError(f'{rule.where}: "{rule.name}" names a group; choose another name')
        first = taken.setdefault(rule.name, rule)
        if (first.where, first.source) != (rule.where, rule.source):
            raise RuleError(f'{rule.where}: the name "{rule.name}" is taken by {first.where}')
    return commands


def catalogue(
    files: Sequence[tuple[str, str]], operations: Sequence[CustomOp] = ()
) -> list[Command]:
    """Every rule of any class, the built-in ones first. A `birewrite` is two of one name."""
    commands = [*_built_in_commands(), *_user_commands(files, operations)]
    return [command for command in commands if command.name]


def is_optional(rule: Command) -> bool:
    """Whether it can be disabled. All programs need the others."""
    return rule.ruleset not in ("", "analyse", "kernels")


def refused_classes(math: str) -> tuple[str, ...]:
    """The classes of algebra rules that this `math=` does not admit."""
    return ALGEBRA[ALGEBRA.index(math) + 1 :]


def require_known(names: Iterable[str], rules: Sequence[Command], groups: bool = False) -> None:
    """Raise, with the nearest name, unless each names one of `rules`, or a group if allowed."""
    known = [rule.name for rule in rules if rule.name]
    if groups:
        known = [*GROUPS, *known]
    for name in names:
        if name in GROUPS and not groups:
            raise InvalidValue(located(f'"{name}" is a group; name one of its rules'))
        if name not in known:
            hint = nearest(name, known, '"')
            what = "rule or group" if groups else "rule"
            raise InvalidValue(located(f'no {what} is named "{name}"{hint}'))


def rulebook(
    files: Sequence[tuple[str, str]],
    disable: Iterable[str],
    math: str,
    operations: Sequence[CustomOp] = (),
    force: Iterable[str] = (),
) -> Rulebook:
    """`files` are the names and texts of the user's rule files. `force` is only checked."""
    users = _user_commands(files, operations)
    everything = [*_built_in_commands(), *users]
    off = {rule for name in disable if name not in PASSES for rule in _disabled(name, everything)}
    for name in force:
        if name not in PASSES:
            _check_forced(name, everything, off, math)
    algebra = _built_in_commands("language", "algebra/")
    loops = _built_in_commands("language", "loops/")
    if users:  # their declarations may mention goals
        goals = [c for c in _built_in_commands(*_SCHEDULING) if not c.name]
        algebra, loops = algebra + goals, loops + goals
    if on_loops := _on_loops(users):
        loops += (c for c in users if c in on_loops or _only_states_facts(c))
        users = [c for c in users if c not in on_loops]
    algebra += users
    scheduling = [*_built_in_commands("language", "fusion/", "tiling/"), *users]
    left_out = (*refused_classes(math), "kernels", "fusion", "grids", "tiling")
    return Rulebook(
        tuple(c for c in algebra if c not in off and c.ruleset not in left_out),
        tuple(c for c in scheduling if c not in off and c.ruleset not in ALGEBRA),
        {CUSTOM_OP_PREFIX + operation.name: operation for operation in operations},
        tuple(c for c in loops if c not in off and c.ruleset not in left_out),
    )


def _tables(text: str) -> set[str]:
    return set(re.findall(r"\(([^ ()]+)", text))


def _only_states_facts(command: Command) -> bool:
    return not any(action.startswith("(union ") for action in command.actions)


def _on_loops(users: Sequence[Command]) -> set[Command]:
    """The rules that have a term of loops, or that read what such a rule states."""
    names = {name.spelling for name in built_in_names().values() if name.file == LOOP_TERMS_FILE}
    found: set[Command] = set()
    while more := {c for c in users if c.name and names & _tables(c.text)} - found:
        found |= more
        stated = {table for c in more for table in _tables(" ".join(c.actions))}
        names |= {table for table in stated if table.startswith("user")}
    for rule in found:
        if rule.ruleset not in ("analyse", *ALGEBRA):
            classes = ", ".join(ALGEBRA)
            cause = f"it is about loops, so its :ruleset is analyse or one of {classes}"
            raise RuleError(f'{rule.where}: rule "{rule.name}": {cause}')
    return found


def _disabled(name: str, commands: list[Command]) -> list[Command]:
    require_known([name], commands, groups=True)
    if name in GROUPS:
        return [rule for rule in commands if rule.ruleset in GROUPS[name]]
    if named := [rule for rule in commands if rule.name == name and is_optional(rule)]:
        return named
    raise InvalidValue(located(f'rule "{name}" cannot be disabled: all programs need it'))


def _check_forced(name: str, commands: list[Command], off: set[Command], math: str) -> None:
    require_known([name], commands)
    rule = [rule for rule in commands if rule.name == name][-1]  # the user's, if there are two
    if rule in off:
        raise InvalidValue(located(f'rule "{name}" is forced, but its group is disabled'))
    if rule.ruleset in refused_classes(math):
        raise InvalidValue(
            located(
                f'rule "{name}" is forced, but math="{math}" does not admit its class; '
                f'pass math="{rule.ruleset}"'
            )
        )
