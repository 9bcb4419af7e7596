"""What one trace knows of the world outside it: the stand-ins that it gave out, and the effects."""

import sys
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from eggtile.frontends.numpy.arrays.state import require_one_way
from eggtile.frontends.numpy.outside.inputs import Inputs
from eggtile.frontends.numpy.outside.script import Script, Variable

# A "call" reads captured values anew each time. A "snapshot" takes them as constants, and has the
# arguments for inputs. "inline" does so too, but its arguments are expressions already.
Mode = Literal["call", "snapshot", "inline"]


@dataclass(frozen=True)
class Effect:
    """A call to make once the program has run. Its arguments are values of the trace."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)


class World:
    """All that one trace has read from outside its function, and is to write there."""

    def __init__(
        self,
        mode: Mode,
        script: Script,
        inputs: Inputs,
        stand_in: Callable[["World", Variable], Any],
        follow: Callable[[Any], Any],
        rewrite: Callable[[Any], Any],
    ) -> None:
        self.mode, self.script, self.inputs = mode, script, inputs
        self._stand_in = stand_in
        self.follow = follow  # gives what to call in place of a function
        self.rewrite = rewrite  # gives a function whose code has hooks
        self.effects: list[Effect] = []
        self.reports: list[Effect] = []  # which come first, as they may raise
        self.stdout, self.filters = sys.stdout, warnings.filters
        self.print_options: Any = np.get_printoptions()
        self.endings: list[Callable[[], None]] = []  # which add the effects of a copy's changes
        self.assigned_in_classes: dict[tuple[type, str], Any] = {}
        self.classes: set[type] = set()  # that were not made by the function
        self.replaced: list[Variable] = []  # what was read from a place, which was then assigned to
        self.compares_identities = False
        self.parameters: list[Variable] = []
        self.lent: dict[Variable, int] = {}  # the slot of each object that library steps are given
        self.generator_read = ""  # the label of any generator's state that the script reads
        self.stepped: list[Any] = []  # the user's functions that are steps
        self.drawn: dict[int, Any] = {}  # the generators that those lead to, by id
        self.with_effects: list[Any] = []  # those of them that may change what lies outside
        self._is_looking = False  # at the effects so far, which are not to be kept
        self._read: dict[Variable, Any] = {}
        self._origins: dict[int, tuple[Variable, Any]] = {}  # by the id of a stand-in
        self._objects: dict[tuple[int, str], tuple[Variable, Any]] = {}  # by that of an original

    def read(self, variable: Variable) -> Any:
        """What the function sees in place of the variable's value."""
        if variable not in self._read:
            self._read[variable] = self._stand_in(self, variable)
        return self._read[variable]

    @property
    def variables(self) -> list[Variable]:
        """Those that the function has read."""
        return [*self._read]

    def once(self, variable: Variable, make: Callable[[], Any], role: str = "") -> Any:
        """One stand-in for an object, however many paths lead to it."""
        key = id(variable.value), role
        if key not in self._objects:
            self._objects[key] = variable, self.stands_for(variable, make())
        first, stand_in = self._objects[key]
        if first is not variable:
            self.script.require("{} is {}", variable, first)
        return stand_in

    def stands_for(self, variable: Variable, stand_in: Any) -> Any:
        self._origins[id(stand_in)] = variable, stand_in
        return stand_in

    def origin(self, value: Any) -> Variable | None:
        """The variable that a stand-in stands for."""
        return self._origins.get(id(value), (None,))[0]

    def lend(self, variable: Variable) -> int:
        """Slots below 0 are the caller's to fill."""
        return self.lent.setdefault(variable, -1 - len(self.lent))

    def later(self, function: Any, /, *args: Any, **kwargs: Any) -> None:
        if not self._is_looking:
            require_one_way(
                "the function changes something outside it", "Return the values instead."
            )
        self.effects.append(Effect(function, args, kwargs))

    def replacing(self, variable: Variable | None, value: Any = None) -> None:
        """After `self.w += step`, the value that is assigned is the one that was read."""
        if variable and self.read(variable) is not value:
            self.replaced.append(variable)

    def assigned_names(self) -> set[str]:
        """The attributes, keys and variables that the function has assigned to so far."""
        logged = len(self.effects)
        self._is_looking = True
        try:
            for ending in self.endings:
                ending()
        finally:
            self._is_looking = False
        parts = [part for effect in self.effects for part in effect.args[:2]]
        del self.effects[logged:]
        names = {part.label for part in parts if type(part) is Variable}
        return names | {part for part in parts if type(part) is str}

    def close(self) -> None:
        """Once the function has returned."""
        self.inputs.changing.close()
        for ending in self.endings:
            ending()
        if self.effects or self.compares_identities:  # then it matters that no two are one
            by_type: dict[type, dict[int, Variable]] = defaultdict(dict)
            for variable, _ in self._objects.values():
                by_type[type(variable.value)].setdefault(id(variable.value), variable)
            for alike in by_type.values():
                if len(alike) > 1:
                    ids = ", ".join(["id({})"] * len(alike))
                    self.script.require(f"len(set(({ids}))) == {len(alike)}", *alike.values())
