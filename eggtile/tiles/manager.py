"""Running passes over a tile program, and checking it between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine
from eggtile.ir.expr import Expr
from eggtile.tiles.program import (
    Block,
    Buffer,
    Function,
    Loop,
    Module,
    Nest,
    Sizes,
    Statement,
    values,
)


@dataclass(frozen=True)
class Pass:
    """`run` takes one thing of its scope, and the sizes in force there. It returns what is to
    stand in its place, a block in place of a statement, or None if it does not apply."""

    name: str
    scope: Literal["function", "block", "statement", "expression"]
    run: Callable[[Any, Sizes], Any]


class Malformed(AssertionError):
    """A fault in the compiler, not in the user's program."""


def run_passes(
    module: Module,
    passes: Sequence[Pass],
    verify: bool = False,
    show: Callable[[str, bool, Module], None] | None = None,
) -> Module:
    """`show` gets each pass's name, whether it applied anywhere, and the module after it."""
    for one in passes:
        walk = _Walk(one)
        module = replace(module, functions=tuple(map(walk.function, module.functions)))
        if verify:
            for function in module.functions:
                _verify(function, one.name)
        if show:
            show(one.name, walk.applied, module)
    return module


def map_expressions(nest: Nest, change: Callable[[Expr], Expr]) -> Nest:
    new = ex.rewrite(nest.roots, change)
    fold = nest.fold and replace(nest.fold, term=new[nest.fold.term])
    stores = (
        replace(s, value=new[s.value], lookup=s.lookup and new[s.lookup]) for s in nest.stores
    )
    return replace(nest, fold=fold, stores=tuple(stores))


def substitute(nest: Nest, by: dict[str, Affine]) -> Nest:
    nest = map_expressions(nest, lambda e: ex.substitute(e, by))
    stores = tuple(replace(store, offset=store.offset.substitute(by)) for store in nest.stores)
    hints = tuple((buffer, offset.substitute(by)) for buffer, offset in nest.prefetches)
    return replace(nest, stores=stores, prefetches=hints)


class _Walk:
    def __init__(self, one: Pass) -> None:
        self.one, self.applied = one, False

    def attempt(self, scope: str, item: Any, sizes: Sizes, otherwise: Any) -> Any:
        new = self.one.run(item, sizes) if self.one.scope == scope else None
        self.applied |= new is not None
        return otherwise if new is None else new

    def function(self, function: Function) -> Function:
        function = replace(function, body=self.block(function.body, function.sizes))
        result: Function = self.attempt("function", function, function.sizes, function)
        return result

    def block(self, block: Block, sizes: Sizes) -> Block:
        block = tuple(new for statement in block for new in self.statement(statement, sizes))
        result: Block = self.attempt("block", block, sizes, block)
        return result

    def statement(self, statement: Statement, sizes: Sizes) -> Block:
        if isinstance(statement, Loop):
            inner = statement.range.within(sizes)
            statement = replace(statement, body=self.block(statement.body, inner))
        elif self.one.scope == "expression":
            statement = map_expressions(
                statement, lambda e: self.attempt("expression", e, sizes, e)
            )
        result: Block = self.attempt("statement", statement, sizes, (statement,))
        return result


def _verify(function: Function, after: str) -> None:
    written: set[Buffer] = set()

    def require(holds: object, what: str) -> None:
        if not holds:
            raise Malformed(f"after {after}, in {function.name}: {what}")

    def check(block: Block, sizes: Sizes) -> None:
        bound = {*sizes, *(name.removesuffix(".size") for name in sizes)}
        for statement in block:
            if isinstance(statement, Loop):
                require(statement.range.name not in bound, f"{statement.range.name} is rebound")
                check(statement.body, statement.range.within(sizes))
                continue
            names = {axis.name for axis in statement.all_axes}
            for axis in statement.all_axes:
                require(axis.extent.variables() <= sizes.keys(), f"{axis.name} has a free extent")
                require(min(values(axis.extent, sizes) or [1]) > 0, f"{axis.name} may be empty")
            require(statement.vector in (None, *names), "the vector axis is none of the nest's")
            exprs = ex.walk(statement.roots)
            offsets = [
                *(i for e in exprs for i in ex.indices(e)),
                *(s.offset for s in statement.stores),
            ]
            free = {name for offset in offsets for name in offset.variables()} - bound - names
            require(not free, f"{statement.label} has the free variables {sorted(free)}")
            written.update(store.buffer for store in statement.stores)
            for store in statement.stores:
                require(
                    store.buffer.role not in ("input", "weight"), f"{store.buffer.name} is written"
                )
            for read in statement.reads:
                require(read.source.role != "scratch" or read.source in written, "scratch is unset")

    check(function.body, function.sizes)
