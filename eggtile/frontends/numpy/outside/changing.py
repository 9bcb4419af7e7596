"""The ints and sizes that keep changing, in one attempt at a trace.

It takes the function's `History`, and gives named dimensions, with the script's guards for them.
Once `x`, `y` and `i` have each had three lengths or values, and the two lengths were always equal:

    def f(x, y, i):                     one name for both lengths, and another for `i`
        return (x * y)[i : i + 4]       guards: x.shape[0] >= 2, y.shape[0] == x.shape[0], i >= 0

A call is first traced with all of them fixed, which raises the function's errors. Only then is a
general trace tried. Each failure of that makes it less general, and none reaches the user.
"""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from eggtile.errors import Unsupported, located, user_line
from eggtile.frontends.numpy.outside.history import CHANGING, History, Need, Tally
from eggtile.frontends.numpy.outside.script import Script, Variable
from eggtile.ir.dims import Dim, Polynomial, named, names

_LONGEST = 2**40  # of an int that is a size
_UNNAMED = "the options, `dims` or earlier tries rule out naming its sizes"


@dataclass
class Generality:
    """How general a trace may be. It is kept from one attempt to the next."""

    numbers: bool = False  # whether an int that changes is computed with by the script
    operands: bool = False  # whether it may reach the program
    names: bool = False  # whether sizes may be named
    fixed: dict[Hashable, str] = field(default_factory=dict)  # by path, with the line to blame
    obstacle: str = ""  # the error that last took one of the three away


class Changing:
    def __init__(self, script: Script, history: History, generality: Generality) -> None:
        self._script, self._history, self.generality = script, history, generality
        self.found = False  # whether a general trace would differ from a fixed one
        self.needs: list[Need] = []
        self.parameters: list[Variable] = []  # the ints among them that change
        self.derived: set[Hashable] = set()  # paths of the numbers that are computed from any
        self._names: dict[str, list[Variable]] = {}  # each with those that are so long
        self._required: dict[Variable, str] = {}  # whose values a line needs after all
        self._settled: dict[Hashable, int] = {}

    @property
    def sizes(self) -> dict[str, int]:
        """Of the names, in this call."""
        return {name: first.value for name, (first, *_) in self._names.items()}

    @property
    def serves_other_arguments(self) -> bool:
        return bool(self._names) or any(x not in self._required for x in self.parameters)

    def explained_needs(self) -> list[Need]:
        line, obstacle = _parts(self.generality.obstacle or _UNNAMED)
        return [x if x.line else x._replace(line=line, obstacle=obstacle) for x in self.needs]

    def is_changing(self, variable: Variable, is_parameter: bool) -> bool:
        """Of an int. One in an object is likely a counter, so its first change is enough."""
        if self._history.note(variable.path, variable.value) < (CHANGING if is_parameter else 2):
            return False
        self.found = True
        if is_parameter and self._has_settled(variable.path, variable.value):
            return False
        if not self.generality.numbers:
            self._blame(variable.path, variable.value, f"`{variable.label}`")
        elif is_parameter:
            self.parameters.append(variable)
        return self.generality.numbers

    def is_operand(self, variable: Variable) -> bool:
        """Whether the program is to take an int that the script has."""
        self.found = True
        return self.generality.operands and variable.path not in self.generality.fixed

    def shape(self, array: Variable, actual: Sequence[int]) -> tuple[Polynomial, ...]:
        """The shape that an array is traced with. 0 and 1 stay, as they broadcast otherwise."""
        shape: list[Polynomial] = list(actual)
        for axis, n in enumerate(actual):
            path, label = (array.path, len(actual), axis), f"{array.label}.shape[{axis}]"
            if self._history.note(path, n) < CHANGING or n < 2 or self._has_settled(path, n):
                continue
            self.found = True
            if self.generality.names and path not in self.generality.fixed:
                extent = self._script.step(f"{{}}.shape[{axis}]", array, label=label)
                extent.path = path
                self._script.require("{} >= 2", extent)
                shape[axis] = self._name(extent)
            else:
                self._blame(path, n, f"`{label}`")
        return tuple(shape)

    def size(self, variable: Variable, roots: Iterable[Variable]) -> Dim | None:
        """An int as a size. None if it is to be fixed. It is computed from `roots`."""
        path, value, history = variable.path, variable.value, self._history
        counts = [history.note(path, value), *(history.count(root.path) for root in roots)]
        if not self.generality.names or path in self.generality.fixed or max(counts) < CHANGING:
            return None
        if self._has_settled(path, value) or abs(value) > _LONGEST:
            return None
        if value < 0:  # a name never is
            negated = self._script.step("-{}", variable, label=variable.label)
            history.note(negated.path, -value)
            self._script.require(f"0 < {{}} <= {_LONGEST}", negated)
            return None if self._has_settled(negated.path, -value) else -self._name(negated)
        self._script.require(f"0 <= {{}} <= {_LONGEST}", variable)
        return self._name(variable)

    def sources(self, size: Polynomial) -> list[Variable] | None:
        """What the script has for each of its names, in order. None if `dims` declared any."""
        if not names(size) <= self._names.keys():
            return None
        return [self._names[name][0] for name in sorted(names(size))]

    def computed(self, size: Dim, sources: Sequence[Variable]) -> Variable:
        """A size, as the script computes it."""
        if size == named(min(order := sorted(names(size)))):
            return sources[0]
        template = re.sub(r"[A-Za-z_]\w*", lambda name: f"{{{order.index(name[0])}}}", str(size))
        return self._script.step(template, *sources, label=sources[0].label)

    def need(self, variable: Variable, value: Hashable, roots: Sequence[Variable]) -> None:
        """The script requires this of a number that is computed from `roots`."""
        if roots and variable.path not in self._settled:
            culprit = " or ".join(dict.fromkeys(f"`{root.label}`" for root in roots))
            self._blame(variable.path, value, culprit, is_asked=True)

    def require(self, variables: Iterable[Variable]) -> None:
        """The trace holds for just one value of these."""
        self._required = dict.fromkeys(variables, user_line()) | self._required

    def fix(self, variable: Variable) -> NoReturn:
        """The next attempt is to have this int's value, in place of an operand."""
        self.generality.fixed.setdefault(variable.path, user_line())
        raise Unsupported(located(f"this needs the value of `{variable.label}`"))

    def close(self) -> None:
        """Once the function has returned."""
        for members in self._names.values():
            if required := [x for x in members if x in self._required]:  # a name only slows it
                line = self._required[required[0]]
                self.generality.fixed |= {variable.path: line for variable in members}
                self.fix(members[0])
        sizes = [variable for members in self._names.values() for variable in members]
        for group in filter(None, [sizes, *([variable] for variable in self.parameters)]):
            tally = Tally(self._history, [variable.path for variable in group], self._settled)
            self._script.require("{}(" + "{}, " * len(group) + ")", tally.admits, *group)

    def relent(self, error: Exception, suspects: set[Hashable]) -> bool:
        """After a general attempt has failed. Whether there is a less general one to try."""
        generality = self.generality
        if suspects := (suspects & self.derived) - generality.fixed.keys():
            generality.fixed |= dict.fromkeys(suspects, _parts(str(error))[0])
            return True
        generality.obstacle = str(error)
        if self._names:
            generality.names = False
        elif generality.operands:
            generality.names = generality.operands = False
        else:
            return False
        return True

    def _name(self, variable: Variable) -> Dim:
        for name, members in self._names.items():
            if variable in members:
                return named(name)
            if all(self._history.always_equal(variable.path, other.path) for other in members):
                self._script.require("{} == {}", variable, members[0])
                members.append(variable)
                return named(name)
        # The last underscore keeps it apart from the names that a user would declare.
        name = re.sub(r"^(?=\d)|\W+", "_", f"{variable.label}.", flags=re.ASCII)
        while name in self._names:
            name += "_"
        self._names[name] = [variable]
        return named(name)

    def _has_settled(self, path: Hashable, value: int) -> bool:
        if self._history.settled.get(path) == value:
            self._settled[path] = value
        return path in self._settled

    def _blame(self, path: Hashable, value: Hashable, culprit: str, is_asked: bool = False) -> None:
        """Unless a line has asked for the value, the fault is the last obstacle's."""
        generality = self.generality
        line = generality.fixed.get(path, "")
        if is_asked:
            line = line or user_line()
        self.needs.append(Need(path, value, culprit, line))


def _parts(message: str) -> tuple[str, str]:
    """An error's line, and its first sentence."""
    found = re.match(r"(\S+:\d+): (.*)", message)
    line, text = found.groups() if found else (user_line(), message)
    return line, text.split(". ")[0]
