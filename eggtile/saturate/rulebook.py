"""The rules in force: the built-in files and the user's, less those that are disabled."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eggtile.errors import InvalidValue, RuleError, located
from eggtile.ir.custom import CustomOp
from eggtile.saturate.commands import (
    ALGEBRA,
    FUSION_TERMS,
    OWN,
    TILING_TERMS,
    Command,
    Name,
    nearest,
)
from eggtile.saturate.reader import declare_operation, read

_FOLDER = Path(__file__).parent.parent / "rules"
_ENCODING = "encoding.egg"
# Every built-in file sees the names of these. A user's sees all but the encoding and the private.
_SHARED = (_ENCODING, "language.egg", FUSION_TERMS, TILING_TERMS)
_PRIVATE = ("Leaf", "Named", "joined", "equals", "no-peak", "written-below", "type-", "made-")
GROUPS = {"algebra": ALGEBRA, "fusion": ("fusion",), "tiling": ("grids", "tiling")}


@dataclass(frozen=True)
class Rulebook:
    """The commands for each of the two e-graphs."""

    algebra: tuple[Command, ...]
    scheduling: tuple[Command, ...]
    operations: dict[str, CustomOp]  # by constructor


@functools.cache
def _built_in() -> tuple[dict[str, list[Command]], dict[str, Name]]:
    """The commands of each file, and the names that they share."""
    files = sorted(path.relative_to(_FOLDER).as_posix() for path in _FOLDER.rglob("*.egg"))
    scope: dict[str, Name] = {}
    commands = {}
    for file in dict.fromkeys([*_SHARED, *files]):
        text = (_FOLDER / file).read_text("utf-8")
        own, prefix = (scope, "") if file in _SHARED else (dict(scope), f"{Path(file).stem}.")
        commands[file] = [replace(c, built_in=True) for c in read(text, file, own, prefix, scope)]
    return commands, scope


def _ours(*starts: str) -> list[Command]:
    files = _built_in()[0].items()
    return [command for file, commands in files if file.startswith(starts) for command in commands]


def visible() -> dict[str, Name]:
    """The built-in names that a user's file may use."""
    return {
        key: name
        for key, name in _built_in()[1].items()
        if name.file != _ENCODING and not key.startswith(_PRIVATE)
    }


def _theirs(files: Sequence[tuple[str, str]], operations: Sequence[CustomOp]) -> list[Command]:
    scope = visible()
    commands = [c for op in operations for c in declare_operation(op.name, op._arity, scope)]
    for number, (file, text) in enumerate(files):
        commands += read(text, file, dict(scope), f"user{number}.", _built_in()[1])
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
    return [command for command in (*_ours(""), *_theirs(files, operations)) if command.name]


def is_optional(rule: Command) -> bool:
    """Whether it can be disabled. All programs need the others."""
    return rule.ruleset not in ("", "analyse", "kernels")


def require_known(names: Iterable[str], rules: Sequence[Command], groups: bool = False) -> None:
    """Raise, with the nearest name, unless each names one of `rules`, or a group if allowed."""
    known = [*(GROUPS if groups else ()), *(rule.name for rule in rules if rule.name)]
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
    theirs = _theirs(files, operations)
    everything = [*_ours(""), *theirs]
    off = {rule for name in disable for rule in _disabled(name, everything)}
    refused = ALGEBRA[ALGEBRA.index(math) + 1 :]
    for name in force:
        _check_forced(name, everything, off, math)
    algebra = [*_ours("language", "algebra/", *(_SHARED if theirs else ())), *theirs]
    scheduling = [*_ours("language", "fusion/", "tiling/"), *theirs]
    later = ("kernels", "fusion", "grids", "tiling")
    return Rulebook(
        tuple(c for c in algebra if c not in off and c.ruleset not in (*refused, *later)),
        tuple(c for c in scheduling if c not in off and c.ruleset not in ALGEBRA),
        {OWN + operation.name: operation for operation in operations},
    )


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
    if rule.ruleset in ALGEBRA[ALGEBRA.index(math) + 1 :]:
        raise InvalidValue(
            located(
                f'rule "{name}" is forced, but math="{math}" does not admit its class; '
                f'pass math="{rule.ruleset}"'
            )
        )
