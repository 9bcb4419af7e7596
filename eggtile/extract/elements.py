"""The expression for one element of a tensor, given those for its operands.

It takes a `Node` and the site where it is computed, and gives an `Expr` in that site's variables.
For `np.pad(x, 1)` of a vector of 8, at the index i, that is

    where(0 <= i - 1 < 8, x[i - 1], 0)

in which the load has a guard of its own, as its index can stray.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from eggtile.extract.bounds import Site
from eggtile.extract.choices import Node
from eggtile.extract.schedule import Stage
from eggtile.ir import expr as ex
from eggtile.ir import tensor as ir
from eggtile.ir.affine import ZERO, Affine
from eggtile.ir.dims import is_modest, nearest
from eggtile.ir.dtypes import FLOAT64, INT64, carrier, from_bits, kind
from eggtile.ir.expr import Expr
from eggtile.ir.formula import ELEMENT, TOTAL, express, parse
from eggtile.ir.indexing import Index, Ranges, nesting, strays
from eggtile.ir.offers import Carry, Load, StandIn, Tally
from eggtile.ir.ops import IMPLEMENTATIONS
from eggtile.ir.sized import Extent, Sized, provably
from eggtile.ir.tensor import Tensor


class Elements:
    """`ranges` has those of each stage's variables. The rules that are used join `rules`."""

    def __init__(
        self, ranges: Mapping[Stage, Ranges], rounded: Container[Tensor], rules: list[str]
    ) -> None:
        self.ranges, self.rounded, self.rules = ranges, rounded, rules

    def express(self, node: Node, site: Site, operands: list[Expr]) -> Expr:
        t, stage, index = node.tensor, site.stage, site.at
        dtype = carrier(t.dtype)
        value: Expr
        if isinstance(node.offer, Load):
            return self.read_memory(t, site, index)
        match t.op:
            case ir.Scalar(bits):
                return ex.Const(dtype, dtype.type(from_bits(bits, t.dtype)))
            case ir.Blank():
                return ex.Const(dtype, dtype.type(0))
            case ir.Iota():
                return ex.Position(dtype, index[0])
            case ir.Size(extent):
                return size_expression(extent, floating=False)
            case ir.Cast() if kind(dtype) == "f" and isinstance(size := t.args[0].op, ir.Size):
                return ex.cast(ex.cast(size_expression(size.extent, floating=True), t.dtype), dtype)
            case ir.View() | ir.Reshape():
                return operands[0]
            case ir.Gather(axis):
                return self.gather(t, axis, site, operands[0])
            case ir.Update():
                if not (tests := self.slice_tests(t, site)[1]):
                    return operands[0]
                return ex.apply("where", _all(tests), operands[1], operands[0])
            case ir.CustomCall():
                value = ex.Folded(dtype)
            case ir.Cast():
                return ex.cast(ex.cast(operands[0], t.dtype), dtype)
            case ir.Map(function):
                value = ex.apply(function, *operands)
                shorter = node.implementation
                if shorter and IMPLEMENTATIONS[shorter.name] == function:
                    value = replace(value, implementation=shorter.name)
                    self.rules.append(shorter.rule)
            case _:
                if isinstance(node.offer, Carry | Tally):
                    stage.move, stage.against = parse(node.offer.move), (*operands[len(t.args) :],)
                    del operands[len(t.args) :]
                if isinstance(node.offer, Tally):
                    operands = [express(parse(node.offer.reduced), {ELEMENT: operands[0]}, dtype)]
                elif isinstance(node.offer, StandIn):
                    stage.stand_in = node.offer
                stage.term = operands[0]
                if stage.product:
                    stage.term = ex.apply("multiply", *(ex.widened(x, dtype) for x in operands))
                value = ex.Folded(dtype)
                if stage.kind == "scan" and t in self.rounded:
                    stage.rounding = t.dtype
                if stage.kind != "plain":
                    return value  # it is rounded when read
        return self.round(t, value)

    def round(self, t: Tensor, value: Expr) -> Expr:
        return ex.cast(ex.cast(value, t.dtype), value.dtype) if t in self.rounded else value

    def read_stage(self, node: Node, stage: Stage, index: Index) -> Expr:
        value: Expr = ex.Read(carrier(node.tensor.dtype), stage, index)
        if isinstance(node.offer, Carry):
            value = express(parse(node.offer.finish), {TOTAL: value}, value.dtype)
        return self.round(node.tensor, value) if stage.kind == "stream" else value

    def read_memory(self, t: Tensor, site: Site, index: Index) -> Expr:
        guard = _guard(self.bounds_tests(t, site, index))
        return ex.Read(carrier(t.dtype), t, index, guard, bool(guard), None)

    def gather(self, t: Tensor, axis: int, site: Site, lookup: Expr) -> Expr:
        """Indices that are computed beyond their own shape may point anywhere."""
        (source, indices), at = t.args, site.at
        index = (*at[:axis], ZERO, *at[axis + indices.rank :])
        tests = self.bounds_tests(source, site, index)
        guard = _guard(tests + self.bounds_tests(indices, site, at[axis : axis + indices.rank]))
        return ex.Read(carrier(t.dtype), source, index, (*guard, lookup), bool(guard), axis)

    def bounds_tests(self, t: Tensor, site: Site, index: Index) -> list[Expr]:
        ranges = self.ranges[site.stage]
        tests: list[Expr] = [
            ex.Inside(i, n) for i, n in zip(index, t.shape, strict=True) if strays(i, n, ranges)
        ]
        if any(nesting(i) > 1 for i in index) and not provably(1, t.size):
            tests.append(ex.Inside(ZERO, t.size))  # an index that wraps around needs some element
        return tests

    def slice_tests(self, t: Tensor, site: Site) -> tuple[Index, list[Expr] | None]:
        """The index into an update's slice, and the tests that it lies there; None if it cannot."""
        assert isinstance(t.op, ir.Update)
        ranges, shape = self.ranges[site.stage], t.args[1].shape
        inner = [i.plus(-start) for i, start in zip(site.at, t.op.starts, strict=True)]
        tests: list[Expr] = []
        for i, extent in zip(inner, shape, strict=True):
            lo, hi = i.bounds(ranges)
            if provably(hi, -1) or provably(extent, lo):
                return (), None
            if strays(i, extent, ranges) and not isinstance(t.args[0].op, ir.Blank):
                tests.append(ex.Inside(i, extent))
        return tuple(ZERO if n == 1 else i for i, n in zip(inner, shape, strict=True)), tests


def size_expression(extent: Extent, floating: bool) -> Expr:
    """Python's ints have no limit, so the call works out one that int64 arithmetic might not."""
    if not isinstance(extent, Sized) or is_modest(extent.dim):
        return ex.Position(INT64, Affine(extent))
    number = extent.assumptions.of(nearest(extent.dim, floating))
    return ex.Position(FLOAT64 if floating else INT64, Affine(number))


def _guard(tests: Sequence[Expr]) -> tuple[Expr, ...]:
    return (_all(tests),) if tests else ()


def _all(tests: Sequence[Expr]) -> Expr:
    return reduce(lambda a, b: ex.apply("bitwise_and", a, b), tests)
