"""The rules in force: the built-in files and the user's, less those that are disabled."""

import difflib
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from eggtile.errors import InvalidValue, RuleError, located
from eggtile.ir.own import OwnOperation
from eggtile.saturate.reader import ALGEBRA, OWN, Command, Name, declare_operation, read

_FOLDER = Path(__file__).parent.parent / "rules"
_SHARED = ("language.egg", "fusion/terms.egg", "tiling/terms.egg")  # their names are everyone's
_PRIVATE = ("Named", "joined", "equals", "no-peak", "written-below", "type-", "made-")
GROUPS = {"algebra": ALGEBRA, "fusion": ("fusion",), "tiling": ("grids", "tiling")}


@dataclass(frozen=True)
class Rulebook:
    """The commands for each of the two e-graphs."""

    algebra: tuple[Command, ...]
    scheduling: tuple[Command, ...]
    operations: dict[str, OwnOperation]  # by constructor


@functools.cache
def _built_in() -> tuple[dict[str, list[Command]], dict[str, Name]]:
    """The commands of each file, and the names that users' files see."""
    files = sorted(path.relative_to(_FOLDER).as_posix() for path in _FOLDER.rglob("*.egg"))
    scope: dict[str, Name] = {}
    commands = {}
    for file in dict.fromkeys([*_SHARED, *files]):
        text = (_FOLDER / file).read_text("utf-8")
        own, prefix = (scope, "") if file in _SHARED else (dict(scope), f"{Path(file).stem}.")
        commands[file] = list(read(text, file, own, prefix))
    return commands, {key: name for key, name in scope.items() if not key.startswith(_PRIVATE)}


def rulebook(
    files: Sequence[tuple[str, str]],
    disable: Iterable[str],
    math: str,
    operations: Sequence[OwnOperation] = (),
) -> Rulebook:
    """`files` are the names and texts of the user's rule files."""
    built_in, scope = _built_in()
    scope = dict(scope)
    theirs = [c for op in operations for c in declare_operation(op.name, op._arity, scope)]
    theirs += [
        command
        for number, (file, text) in enumerate(files)
        for command in read(text, file, dict(scope), f"user{number}.")
    ]
    for command in theirs:
        if command.ruleset == "kernels":
            raise RuleError(f"{command.where}: the ruleset kernels is closed; use fusion")

    def ours(*starts: str) -> list[Command]:
        return [
            c for file, commands in built_in.items() if file.startswith(starts) for c in commands
        ]

    off = _disabled([*ours(""), *theirs], disable)
    refused = ALGEBRA[ALGEBRA.index(math) + 1 :]
    algebra = [*ours("language", "algebra/", *(_SHARED if theirs else ())), *theirs]
    scheduling = [*ours("language", "fusion/", "tiling/"), *theirs]
    later = ("kernels", "fusion", "grids", "tiling")
    return Rulebook(
        tuple(c for c in algebra if c not in off and c.ruleset not in (*refused, *later)),
        tuple(c for c in scheduling if c not in off and c.ruleset not in ALGEBRA),
        {OWN + operation.name: operation for operation in operations},
    )


def _disabled(commands: list[Command], disable: Iterable[str]) -> set[Command]:
    rules: dict[str, Command] = {}
    for rule in commands:
        if rule.name in GROUPS:
            raise RuleError(f'{rule.where}: "{rule.name}" names a group; choose another name')
        first = rules.setdefault(rule.name, rule)
        # A user's rule may share the name of a built-in one, or a new built-in would break it.
        same_file = first.where.rpartition(":")[0] == rule.where.rpartition(":")[0]
        if rule.name and same_file and first.where != rule.where:
            raise RuleError(f'{rule.where}: the name "{rule.name}" is taken by {first.where}')
        rules[rule.name] = rule
    optional = [rule for rule in commands if rule.ruleset not in ("", "analyse", "kernels")]
    names = [rule.name for rule in optional]
    off = set()
    for name in disable:
        if name in GROUPS:
            off |= {rule for rule in optional if rule.ruleset in GROUPS[name]}
        elif name in names:
            off |= {rule for rule in optional if rule.name == name}
        elif name and name in rules:
            raise InvalidValue(located(f'rule "{name}" cannot be disabled: all programs need it'))
        else:
            nearest = difflib.get_close_matches(name, [*GROUPS, *names], 1)
            hint = "".join(f'; try "{n}"' for n in nearest)
            raise InvalidValue(located(f'no rule or group is named "{name}"{hint}'))
    return off
