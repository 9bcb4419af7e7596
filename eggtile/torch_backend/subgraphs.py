"""A compiled subgraph: which program serves a call, given its weights and its sizes."""

import itertools
import math
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from eggtile.backends.choice import backend_for
from eggtile.errors import InvalidValue, Unsupported
from eggtile.frontends.torch.sizes import Naming, SymbolicSizes, divisors, sources
from eggtile.frontends.torch.tracing import Declined, Node, Subgraph, TracedSubgraph, example, trace
from eggtile.ir.dims import Requirement, evaluate
from eggtile.ir.serialize import constant_values
from eggtile.options import Options
from eggtile.process import forks
from eggtile.program import Program, compile_traced
from eggtile.torch_backend.calling import ProgramCall, caller
from eggtile.torch_backend.freezing import Freezer, FrozenWeights
from eggtile.torch_backend.sharing import SharedWeights
from eggtile.variants import narrowed

PROGRAMS: weakref.WeakValueDictionary[int, Program] = weakref.WeakValueDictionary()

_GENERAL = 16  # programs with named dimensions, for one subgraph
_FIXED = 32  # programs for single sizes
_REMEMBERED = 1024  # sizes that the former have served
_count = itertools.count()

Values = tuple[int, ...]  # of a subgraph's symbols


@dataclass(frozen=True)
class _Domain:
    """The values that a program with named dimensions serves."""

    namings: tuple[Naming, ...]  # of each symbol
    requirements: tuple[Requirement, ...]

    def sizes(self, values: Values) -> dict[str, int]:
        return {name: n // factor for (name, factor), n in zip(self.namings, values, strict=True)}

    def admits(self, values: Values) -> bool:
        sizes = self.sizes(values)
        return (
            min(values) >= 0
            and values == tuple([sizes[name] * factor for name, factor in self.namings])
            and all(evaluate(need.margin, sizes) >= 0 for need in self.requirements)
        )


@dataclass
class _Programs:
    """All that are made with one set of weights."""

    frozen: FrozenWeights
    general: dict[_Domain, ProgramCall] = field(default_factory=dict)
    fixed: dict[Values, ProgramCall] = field(default_factory=dict)
    served: dict[Values, ProgramCall] = field(default_factory=dict)


class CompiledSubgraph:
    """It is compiled when it is called. If tracing then finds nodes that it cannot take, `split`
    gives the function that stands in for it."""

    def __init__(
        self,
        subgraph: Subgraph,
        device: Any,
        options: Callable[[], Options],
        frozen: Sequence[int],
        split: Callable[[Mapping[Node, str]], Callable[..., Any]],
    ) -> None:
        self._subgraph, self._device, self._options, self._split = subgraph, device, options, split
        self._sources = sources([*map(example, subgraph.inputs)])
        self._freezer = Freezer(subgraph, frozen, _Programs)
        self._names = ("",) * len(self._sources)
        self._factors = _factors(subgraph, self._sources)
        self._instead: ProgramCall | None = None
        self._lock = forks.lock()

    def function(self) -> Callable[..., Any]:
        find, places = self._freezer.find, tuple(self._sources.values())

        def compiled(*args: Any) -> Any:
            if self._instead:
                return self._instead(args)
            programs = find(args)
            values = tuple([args[i] if a is None else args[i].shape[a] for i, a in places])
            call = programs.served.get(values) or programs.fixed.get(values)
            return (call or self._choose(programs, values))(args)

        return compiled

    def _choose(self, programs: _Programs, values: Values) -> ProgramCall:
        with self._lock:
            general = next((f for d, f in programs.general.items() if d.admits(values)), None)
            if general := general or self._generalise(programs, values):
                return _kept(programs.served, values, general, _REMEMBERED)
            if call := self._instead or programs.fixed.get(values):
                return call
            try:
                found = self._trace(programs.frozen, values, ())
            except Declined as declined:
                run = self._split(declined.reasons)
                self._instead = lambda args: run(*args)
                return self._instead
            return _kept(programs.fixed, values, self._compile(*found, ()), _FIXED)

    def _generalise(self, programs: _Programs, values: Values) -> ProgramCall | None:
        """Dynamo gives each tensor of a cache its own symbol, though they have to agree. So symbols
        share a name for as long as they have always been equal."""
        if len(programs.general) >= _GENERAL or min(values, default=-1) < 0:
            return None
        first: dict[tuple[str, int], str] = {}
        rows = zip(self._names, values, self._sources, strict=True)
        self._names = names = tuple(first.setdefault((n, v), str(s)) for n, v, s in rows)
        while self._factors:
            factors = dict.fromkeys(names, 1)
            for name, factor, n in zip(names, self._factors[0], values, strict=True):
                factors[name] = math.lcm(factors[name], math.gcd(factor, n))
            namings = tuple(Naming(name, factors[name]) for name in names)
            try:
                found, labels = self._trace(programs.frozen, values, namings)
                domain = _Domain(namings, found.traced.requirements)
                if not domain.admits(values):
                    return None
                if found.traced.graph.dimensions:
                    scale = backend_for(self._options().target).work_scale
                    traced = narrowed(found.traced, scale, domain.sizes(values))
                    found, domain = (
                        replace(found, traced=traced),
                        _Domain(namings, traced.requirements),
                    )
                programs.general[domain] = self._compile(found, labels, names)
                return programs.general[domain]
            except (Unsupported, InvalidValue):
                del self._factors[0]
        return None

    def _trace(
        self, frozen: FrozenWeights, values: Values, namings: Sequence[Naming]
    ) -> tuple[TracedSubgraph, dict[int, str]]:
        """With a label for each frozen constant, by its id."""
        known = dict(zip(self._sources, values, strict=True))
        sizes = SymbolicSizes(known, dict(zip(self._sources, namings, strict=False)))
        constants = frozen.constants()
        found = trace(self._subgraph, sizes, constants)
        kept = {*map(id, constant_values(found.traced.graph))}  # the ids of others may be reused
        return found, {id(x): frozen.labels[i] for i, x in constants.items() if id(x) in kept}

    def _compile(
        self, found: TracedSubgraph, labels: Mapping[int, str], names: Sequence[str]
    ) -> ProgramCall:
        options = self._options()
        shared = labels and not backend_for(options.target).on_device
        weights = SharedWeights(constant_values(found.traced.graph), labels) if shared else None
        PROGRAMS[next(_count)] = program = compile_traced(found.traced, options, weights)
        places = dict(zip(names, self._sources.values(), strict=False))
        measured = [places[name] for name in found.measured]
        return caller(program, self._subgraph, found.taken, measured, self._device)


def _factors(subgraph: Subgraph, symbols: Collection[Any]) -> list[Values]:
    """What to take the symbols as multiples of, in the order to try. A network that halves an image
    and doubles it again holds only for even sizes, which dynamo sees to with a guard."""
    found = divisors([*map(example, subgraph.nodes)])
    return [*dict.fromkeys([(1,) * len(symbols), tuple(found.get(s, 1) for s in symbols)])]


def _kept(
    cache: dict[Values, ProgramCall], values: Values, call: ProgramCall, most: int
) -> ProgramCall:
    if len(cache) >= most:
        del cache[next(iter(cache))]
    cache[values] = call
    return call
