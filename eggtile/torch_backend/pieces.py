"""A compiled piece of a graph: which program serves a call, given its weights and its sizes."""

import itertools
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from eggtile.errors import InvalidValue, Unsupported
from eggtile.frontends.torch.sizes import Sizes, sources
from eggtile.frontends.torch.tracing import Declined, Node, Region, Trace, example, trace
from eggtile.ir.dims import Requirement, evaluate
from eggtile.ir.serialize import constant_values
from eggtile.options import Options
from eggtile.runtime.program import Program
from eggtile.torch_backend.calling import Call, caller
from eggtile.torch_backend.freezing import Freezer, Frozen
from eggtile.torch_backend.sharing import compile_sharing

PROGRAMS: weakref.WeakValueDictionary[int, Program] = weakref.WeakValueDictionary()

_GENERAL = 8  # programs with named dimensions, for one piece
_FIXED = 32  # programs for single sizes
_REMEMBERED = 1024  # sizes that the former have served
_count = itertools.count()

Values = tuple[int, ...]  # of a piece's symbols


@dataclass(frozen=True)
class _General:
    """A program for all sizes at which symbols of one name are equal, and its requirements hold."""

    names: tuple[str, ...]
    requirements: tuple[Requirement, ...]
    call: Call

    def admits(self, values: Values) -> bool:
        sizes = dict(zip(self.names, values, strict=True))
        return (
            min(values) >= 0
            and values == tuple([sizes[name] for name in self.names])
            and all(evaluate(need.margin, sizes) >= 0 for need in self.requirements)
        )


@dataclass
class _Programs:
    """All that are made with one set of weights."""

    frozen: Frozen
    general: list[_General] = field(default_factory=list)
    fixed: dict[Values, Call] = field(default_factory=dict)
    served: dict[Values, Call] = field(default_factory=dict)


class Piece:
    """It is compiled when it is called. If tracing then finds nodes that it cannot take, `split`
    gives the function that stands in for it."""

    def __init__(
        self,
        region: Region,
        device: Any,
        options: Callable[[], Options],
        frozen: Sequence[int],
        split: Callable[[Mapping[Node, str]], Callable[..., Any]],
    ) -> None:
        self._region, self._device, self._options, self._split = region, device, options, split
        self._sources = sources([*map(example, region.inputs)])
        self._freezer = Freezer(region, frozen, _Programs)
        self._names = ("",) * len(self._sources)
        self._may_generalise = bool(self._sources)
        self._instead: Call | None = None
        self._lock = threading.Lock()

    def function(self) -> Callable[..., Any]:
        find, places = self._freezer.find, tuple(self._sources.values())

        def piece(*args: Any) -> Any:
            if self._instead:
                return self._instead(args)
            programs = find(args)
            values = tuple([args[i] if a is None else args[i].shape[a] for i, a in places])
            call = programs.served.get(values) or programs.fixed.get(values)
            return (call or self._choose(programs, values))(args)

        return piece

    def _choose(self, programs: _Programs, values: Values) -> Call:
        with self._lock:
            general = next((g for g in programs.general if g.admits(values)), None)
            if general := general or self._generalise(programs, values):
                return _kept(programs.served, values, general.call, _REMEMBERED)
            if call := self._instead or programs.fixed.get(values):
                return call
            try:
                found = self._trace(programs.frozen, values, ())
            except Declined as declined:
                run = self._split(declined.reasons)
                self._instead = lambda args: run(*args)
                return self._instead
            return _kept(programs.fixed, values, self._compile(*found, ()), _FIXED)

    def _generalise(self, programs: _Programs, values: Values) -> _General | None:
        """Dynamo gives each tensor of a cache its own symbol, though they have to agree. So symbols
        share a name for as long as they have always been equal."""
        if not self._may_generalise or len(programs.general) >= _GENERAL or min(values) < 0:
            return None
        first: dict[tuple[str, int], str] = {}
        rows = zip(self._names, values, self._sources, strict=True)
        self._names = names = tuple(first.setdefault((n, v), str(s)) for n, v, s in rows)
        try:
            found, labels = self._trace(programs.frozen, values, names)
            sizes, needs = dict(zip(names, values, strict=True)), found.traced.requirements
            if any(evaluate(need.margin, sizes) < 0 for need in needs):
                return None
            programs.general.append(_General(names, needs, self._compile(found, labels, names)))
        except (Unsupported, InvalidValue):
            self._may_generalise = False
            return None
        return programs.general[-1]

    def _trace(
        self, frozen: Frozen, values: Values, names: Sequence[str]
    ) -> tuple[Trace, dict[int, str]]:
        """With a label for each frozen constant, by its id."""
        known = dict(zip(self._sources, values, strict=True))
        sizes = Sizes(known, dict(zip(self._sources, names, strict=False)))
        constants = frozen.constants()
        found = trace(self._region, sizes, constants)
        kept = {*map(id, constant_values(found.traced.graph))}  # the ids of others may be reused
        return found, {id(x): frozen.labels[i] for i, x in constants.items() if id(x) in kept}

    def _compile(self, found: Trace, labels: Mapping[int, str], names: Sequence[str]) -> Call:
        PROGRAMS[next(_count)] = program = compile_sharing(found.traced, self._options(), labels)
        places = dict(zip(names, self._sources.values(), strict=False))
        measured = [places[name] for name in found.measured]
        return caller(program, self._region, found.taken, measured, self._device)


def _kept(cache: dict[Values, Call], values: Values, call: Call, most: int) -> Call:
    if len(cache) >= most:
        del cache[next(iter(cache))]
    cache[values] = call
    return call
