"""Rough cycles of a loop as it is, and of the array operations that could stand for it.

Both are sums over tensors, by the same measure as the algebra's estimate: elementwise work fuses
and runs on vectors, and a product costs what the back end says. They differ in what each trip pays
again. A scalar takes a whole instruction, and an array takes the start of a kernel.
"""

from collections.abc import Container, Iterable, Mapping, Sequence

from eggtile.extract.model import Estimates, rough_traffic
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.control import is_statement, loop_parts, scope_parts
from eggtile.ir.dtypes import carrier, kind
from eggtile.ir.graph import postorder, resized
from eggtile.ir.ops import FUNCTIONS, Cost
from eggtile.ir.tensor import Tensor
from eggtile.loops.layouts import long_axes
from eggtile.loops.workspace import Workspace

_KERNEL = 60  # cycles to enter a kernel and leave it
_TRIP = 1  # cycles to count a trip and branch
_TRIPS_UNKNOWN = 100  # of a loop that has no count
_TAKEN = 0.5  # how often a side of a branch runs
_LANE = 1.25  # cycles to load, store or scan one element by itself
_SCALAR = {Cost.SIMPLE: 0.4, Cost.COMPOUND: 1, Cost.DIVIDE: 5, Cost.POLYNOMIAL: 20, Cost.HEAVY: 30}


class Prices:
    def __init__(self, space: Workspace, estimates: Estimates, threads: int) -> None:
        self.space, self.estimates, self.target = space, estimates, estimates.target
        self.threads = (
            int(self.target.cores * self.target.gpu.warps) if self.target.gpu else threads
        )
        self.kernel = self.target.rates.launch if self.target.gpu else _KERNEL
        self._cycles: dict[Tensor, float] = {}

    def made(self, roots: Sequence[Tensor], counter: str | None = None) -> float:
        """Of the tensors that rules have made for these. Those in the loop count for each trip."""

        def needs(t: Tensor) -> Sequence[Tensor]:
            if t in self.space.written:
                return ()
            return t.args[:2] if isinstance(t.op, ir.If) else t.args  # the other side is for NaNs

        tensors = [t for t in postorder(roots, needs) if t not in self.space.written]
        if counter is not None:
            tensors = [t for t in tensors if not self.space.within(counter)(t)]
        views = (t for t in roots if isinstance(t.op, ir.View | ir.Reshape))
        copies = sum(self.stored(t) / 2 for t in views if build.viewed(t) in self.space.written)
        return self.block(tensors, roots) + copies

    def kept(
        self,
        loop: Tensor,
        inner: Mapping[Tensor, float],
        numbers: Iterable[int] | None = None,
        given: Container[Tensor] = (),
    ) -> float:
        """Of the loop, or of its checks and these results. `inner` has the price of each loop in
        it, and what is `given` costs nothing."""
        parts, space = loop_parts(loop), self.space
        is_inside, own = space.within(parts.counter), space.around[str(parts.counter)]
        nexts = parts.nexts if numbers is None else [parts.nexts[n] for n in numbers]
        statements = scope_parts(parts.body).statements
        roots = [parts.proceed, *nexts, *(s for s in statements if isinstance(s.op, ir.Require))]

        def reached(sides: bool) -> list[Tensor]:
            def needs(t: Tensor) -> Sequence[Tensor]:
                if t in given or not is_inside(t):
                    return ()
                return t.args[:1] if isinstance(t.op, ir.If) and not sides else space.needs(t)

            return [t for t in postorder(roots, needs) if space.loops(t) == own and t not in given]

        def cost(tensors: list[Tensor]) -> float:
            return self.block(tensors, nexts) + sum(inner.get(t, 0) for t in tensors)

        surely, at_most = (cost(reached(sides)) for sides in (False, True))
        trip = _TRIP + surely + _TAKEN * (at_most - surely)
        if any(kind(t.dtype) == "f" and _is_chained(t, parts.carried) for t in nexts):
            trip = max(trip, self.target.rates.latency)
        if self.target.gpu:
            trip = max(trip, self.kernel)
        count = _TRIPS_UNKNOWN if parts.trips is None else space.typical(parts.trips)
        return trip * max(1, count)

    def block(self, tensors: Sequence[Tensor], results: Container[Tensor]) -> float:
        """Of tensors that are computed together."""
        scalars = arrays = 0.0
        for t in tensors:
            if t not in self._cycles:
                self._cycles[t] = self._of(resized(t, self.space.typical), t)
            if not _is_array_work(t):
                scalars += self._cycles[t]
                continue
            if isinstance(t.op, ir.Scatter) or (isinstance(t.op, ir.Scan) and t.rank == 1):
                scalars += self._cycles[t]  # no threads can share it
            else:
                arrays += self._cycles[t]
            if t in results or not isinstance(t.op, ir.Map | ir.Cast | ir.Gather):
                scalars += self.kernel
        return scalars + min(arrays, arrays / self.threads + self.target.rates.launch)

    def stored(self, t: Tensor) -> float:
        """To write it to memory and read it again."""
        return 2 * rough_traffic(self.target, self.space.typical(t.nbytes))

    def _of(self, t: Tensor, written: Tensor) -> float:
        """`t` has the typical sizes."""
        rates, count = self.target.rates, self.space.typical
        if not t.args or is_statement(t) or isinstance(t.op, ir.Control | ir.Reshape):
            return _SCALAR[Cost.SIMPLE] * is_statement(t)
        if isinstance(t.op, ir.View) and t.size != 1:
            rows = (t.op.map.steps[axis] for axis in long_axes(t.args[0].shape)[-1:])
            is_run = any(abs(count(step)) == 1 for row in rows for step in row)
            return 0 if is_run else _LANE * min(count(t.size), count(t.args[0].size))
        if not _is_array_work(written):
            cost = FUNCTIONS[t.op.function].cost if isinstance(t.op, ir.Map) else Cost.SIMPLE
            return _SCALAR[cost] * (written.size == 1 or isinstance(t.op, ir.Update))
        width = max(carrier(x.dtype).itemsize for x in (t, *t.args)) / self.estimates.vector_bytes

        def vectors(x: Tensor) -> float:
            return max(1, count(x.size) * width)

        match t.op:
            case ir.Map(function):
                cycles: float = getattr(rates, FUNCTIONS[function].cost.value)
                return vectors(t) * (cycles + 1 / rates.loads)
            case ir.Matmul():
                factors = tuple(resized(x, lambda n: max(1, count(n))) for x in t.args)
                product = build.matmul(*factors)
                is_given = not build.viewed(t.args[1]).args
                loads = max(map(vectors, t.args)) * (1 in product.shape[-2:])  # one for each FMA
                return loads + self.estimates.product(product, right_is_computed=not is_given)
            case ir.Update():
                is_run = t.op.steps[-1] == 1 and (t.args[1].shape[-1] != 1 or t.shape[-1] == 1)
                return vectors(t.args[1]) if is_run else _LANE * count(t.args[1].size)
            case ir.Gather(axis):
                source = t.args[0]
                copied = self.stored(source) if isinstance(source.op, ir.View | ir.Reshape) else 0
                is_along = axis == source.rank - 1
                return copied + (_LANE * count(t.size) if is_along else vectors(t))
            case ir.Scatter():
                base, indices, values = t.args
                copied = self.stored(base) if isinstance(base.op, ir.View | ir.Reshape) else 0
                steps = postorder([indices], lambda x: x.args if isinstance(x.op, ir.Map) else ())
                each = 3 * _LANE + _SCALAR[Cost.SIMPLE] * 2 * len(steps)  # an index at a time
                return copied + each * count(indices.size) + 3 * vectors(values)
            case ir.Scan(_, axis):
                is_along = all(n == 1 for n in t.shape[axis + 1 :])
                step = rates.latency if kind(t.dtype) == "f" else _LANE  # each waits for the last
                return self.stored(t) + (step * count(t.size) if is_along else 2 * vectors(t))
            case ir.CustomCall(operation):
                seconds = operation._seconds(t.operand_types, self.estimates.language)
                return min(seconds, 1.0) * rates.ghz * 1e9
        return vectors(t.args[0])


def _is_array_work(t: Tensor) -> bool:
    if not t.args or isinstance(t.op, ir.View | ir.Reshape | ir.Control):
        return False
    touched = t.args[1:] if isinstance(t.op, ir.Update | ir.Gather | ir.Scatter) else t.args
    return any(x.size != 1 for x in (*touched, *([t] if isinstance(t.op, ir.Gather) else [])))


def _is_chained(t: Tensor, carried: Sequence[Tensor]) -> bool:
    """Whether it is arithmetic on the last trip's result, for which it must wait."""
    value = build.viewed(t.args[1]) if isinstance(t.op, ir.Update) else t
    return isinstance(value.op, ir.Map) and any(x in carried for x in value.args)
