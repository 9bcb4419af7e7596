"""The tensors of a graph with control, together with those that are made while its loops are tried.

A `Workspace` keeps equal tensors identical, knows the `Bind` of each name, and says which loops a
tensor lies in. `rewritten` copies a part of the graph with some tensors swapped for others. A name
whose value it changes gets a new one, so that each name keeps one `Bind`.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from eggtile.errors import InvalidValue, Unsupported, written_at
from eggtile.ir import build, control, dims
from eggtile.ir import tensor as ir
from eggtile.ir.dims import Local, Polynomial
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.indexmap import index_map
from eggtile.ir.sized import Assumptions, Extent, dim_of
from eggtile.ir.tensor import Tensor

Swap = Callable[[Tensor], Tensor | None]


class Stays(Exception):
    """A loop, or one of its results, cannot be lifted. Its argument says why, to the user."""


class Workspace:
    def __init__(self, graph: Graph, assumptions: Assumptions | None = None) -> None:
        """The graph's extents are polynomials, of whose names `assumptions` may know more."""
        self.written = set(graph.tensors)
        self.binds = {str(t.op.name): t for t in graph.tensors if isinstance(t.op, ir.Bind)}
        self.counts: set[str] = set()  # the names that stand for a loop's trips, or else for 0
        self._bound: dict[tuple[Tensor, Polynomial | None], Local] = {}
        self._bounds = assumptions.bounds if assumptions else {}
        self._typical = assumptions.typical if assumptions else {}
        self._unique: dict[Hashable, Tensor] = {_key(t): t for t in graph.tensors}
        self._known = set(graph.tensors)
        self._loops: dict[Tensor, frozenset[str]] = {}
        self._serials = itertools.count(1)
        # The counters of the loops around each scope, and each loop's own with them.
        self.around: dict[str, frozenset[str]] = {}
        self._homes: dict[Tensor, frozenset[str]] = {}  # the same, for each statement
        for t in reversed(graph.tensors):
            home = self._homes.get(t, frozenset())
            match t.op:
                case ir.Scope():
                    self._homes |= dict.fromkeys(control.scope_parts(t).statements, home)
                case ir.Loop(counter):
                    self.around[str(counter)] = self._homes[t.args[-1]] = home | {str(counter)}
                case ir.If():
                    self._homes |= dict.fromkeys(t.args[1:], home)

    # ---- Sizes

    def holds(self, low: Extent, high: Extent) -> bool:
        """Whether low <= high, whatever the names stand for."""
        return dims.least(dim_of(high - low), self._bounds) >= 0

    def typical(self, n: Extent) -> int:
        """With each local name in the middle of its range."""
        return n if isinstance(n, int) else dims.large(dims.substitute(dim_of(n), self._typical))

    def fresh(self, hint: str) -> str:
        return f"{hint.partition('#')[0]}#-{next(self._serials)}"

    def bound(self, value: Tensor, most: "Polynomial | None", is_count: bool) -> Polynomial:
        """A size for an int64 that lies between 0 and `most`."""
        key = self.interned(value), most
        if key not in self._bound:
            name = self._bound[key] = Local(self.fresh("n"), most)
            self.binds[str(name)] = self.interned(control.bind(name, key[0]))
            self.counts |= {str(name)} if is_count else set()
        return dims.named(self._bound[key])

    def counter(self, like: Local, trips: Polynomial) -> Local:
        """For a loop in the place of that one."""
        name = Local(self.fresh(like), trips - 1)
        self.around[str(name)] = self.around[str(like)] - {str(like)} | {str(name)}
        return name

    # ---- Dependence

    def needs(self, t: Tensor) -> list[Tensor]:
        """Its operands, and the `Bind` of each of its names."""
        if isinstance(t.op, ir.Scope):
            return [a for a in t.args if not isinstance(a.op, ir.Bind)]
        return [*t.args, *(self.binds[name] for name in _names(t) if name in self.binds)]

    def loops(self, root: Tensor) -> frozenset[str]:
        """The counters of the loops that it cannot leave."""
        if root not in self._loops:
            for t in postorder([root], lambda t: () if t in self._loops else self.needs(t)):
                if t not in self._loops:
                    self._loops[t] = self._loops_of(t)
        return self._loops[root]

    def _loops_of(self, t: Tensor) -> frozenset[str]:
        if t in self._homes:
            return self._homes[t]
        counters = [t.op.loop] if isinstance(t.op, ir.Carried) else []
        counters += (name for name in _names(t) if name not in self.binds)
        own = (self.around[name] for name in counters)
        return frozenset[str]().union(*own, *(self._loops[a] for a in self.needs(t)))

    def within(self, counter: str) -> Callable[[Tensor], bool]:
        """Tells whether a tensor lies in this loop."""
        name = str(counter)
        return lambda t: name in self.loops(t)

    def moves(self, n: Extent, counter: str) -> bool:
        """Whether a size may differ between the trips of a loop."""
        return any(self.name_moves(name, counter) for name in dims.local_names(dim_of(n)))

    def name_moves(self, name: str, counter: str) -> bool:
        bind = self.binds.get(str(name))
        return str(counter) in (self.loops(bind) if bind else self.around[str(name)])

    def cone(self, roots: Iterable[Tensor], inside: Callable[[Tensor], bool]) -> list[Tensor]:
        """What the roots need, operands first, down to the first tensors that are not inside."""
        return postorder(roots, lambda t: self.needs(t) if inside(t) else ())

    # ---- Making tensors

    def interned(self, root: Tensor) -> Tensor:
        """The known tensor that equals it. If there is none, it becomes known."""
        same: dict[Tensor, Tensor] = {}
        for t in postorder([root], lambda t: () if t in self._known else t.args):
            if t in self._known:
                same[t] = t
                continue
            args = tuple(same[a] for a in t.args)
            made = t if args == t.args else replace(t, args=args)
            same[t] = self._unique.setdefault(_key(made), made)
            self._known.add(same[t])
        return same[root]

    def stated(self, loop: Tensor) -> Tensor:
        """A new loop, whose counter came from `counter`."""
        assert isinstance(loop.op, ir.Loop)
        name = str(loop.op.counter)
        loop = self.interned(loop)
        self._homes[loop] = self.around[name] - {name}
        return loop

    def unknown(self, counter: str, like: Tensor) -> Tensor:
        """A leaf of this type that belongs to a loop, and that the rules may find a value for."""
        op = ir.Carried(str(counter), -next(self._serials))
        return self.interned(Tensor(op, (), like.shape, like.dtype, like.line))

    def rewritten(
        self,
        roots: Sequence[Tensor],
        inside: Callable[[Tensor], bool],
        swap: Swap = lambda t: None,
        values: Mapping[str, Polynomial] = {},
        simplify: Callable[[Tensor], Tensor] = lambda t: t,
        again: bool = True,
    ) -> list[Tensor]:
        """The roots, with the `values` for some names, and with what `swap` gives for a tensor.

        It copies only what is `inside`, and no statement. With `again`, what `swap` gives is
        rewritten in its turn.
        """
        values = dict(values)
        swapped: dict[Tensor, Tensor] = {}
        kept: set[Tensor] = set()

        def children(t: Tensor) -> Sequence[Tensor]:
            if inside(t) and (other := swap(t)) is not None and not (again and other is t):
                swapped[t] = other
                return [other] if again else ()
            if not inside(t) or isinstance(t.op, ir.Result | ir.Carried):
                kept.add(t)
                return ()
            return self.needs(t)

        new: dict[Tensor, Tensor] = {}
        for t in postorder(roots, children):
            if t in swapped:
                new[t] = new[swapped[t]] if again else swapped[t]
            elif t in kept:
                new[t] = t
            else:
                with written_at(t.line):
                    copy = self._copied(t, [new[a] for a in t.args], values)
                    new[t] = self.interned(simplify(copy))
        return [new[t] for t in roots]

    def _copied(self, t: Tensor, args: list[Tensor], values: dict[str, Polynomial]) -> Tensor:
        if isinstance(t.op, ir.Bind):
            name = t.op.name
            most = None if name.most is None else dims.substitute(name.most, values)
            if (*args,) != t.args or most != name.most:
                values[str(name)] = self.bound(args[0], most, str(name) in self.counts)
            return t
        resized = t.varies and not values.keys().isdisjoint(_names(t))
        if (*args,) == t.args and not resized:
            return t
        try:
            return self.interned(rebuilt(control.substituted(t, values) if resized else t, args))
        except InvalidValue as error:  # a size has a new name, and an unknown still has the old
            raise Unsupported(str(error)) from error


def _key(t: Tensor) -> Hashable:
    return t.op, t.args, t.shape, t.dtype


def _names(t: Tensor) -> list[str]:
    """The local names in its extents, and those in their bounds."""
    own = {t.op.name} if isinstance(t.op, ir.Bind) else set()
    found = postorder(
        sorted(own or (control.local_names(t) if t.varies else ())),
        lambda name: () if name.most is None else sorted(dims.local_names(name.most)),
    )
    return [str(name) for name in found if name not in own]


def rebuilt(t: Tensor, args: Sequence[Tensor]) -> Tensor:
    """Its operation on other operands, in the normal form for their types."""
    match t.op:
        case ir.Map(function):
            return build.map_(function, *args)
        case ir.Cast():
            return build.cast(args[0], t.dtype)
        case ir.Size(extent):
            return build.size(extent)
        case ir.Iota():
            return build.iota(t.size, t.dtype)
        case ir.Reduce(function, axes):
            return build.reduce(function, args[0], axes)
        case ir.Scan(function, axis):
            return build.scan(function, args[0], axis)
        case ir.Matmul():
            return build.matmul(*args)
        case ir.View(map):
            return build.view(args[0], index_map(map.shape, map.offsets, map.steps))
        case ir.Reshape():
            return build.reshape(args[0], t.shape)
        case ir.Update(starts, steps):
            return build.update(args[0], args[1], starts, steps)
        case ir.Gather(axis):
            return build.gather(args[0], args[1], axis)
        case ir.Scatter(function, axis):
            return build.scatter(function, args[0], args[1], args[2], axis)
    return replace(t, args=tuple(args))
