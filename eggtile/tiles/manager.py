"""Running passes over a tile program, and checking it between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine
from eggtile.ir.expr import Expr
from eggtile.tiles.program import Block, Function, Loop, Module, Nest, Sizes, Statement
from eggtile.tiles.verify import verify_function


@dataclass(frozen=True)
class Pass:
    """`run` takes one thing of its scope, and the sizes in force there. It returns what is to
    stand in its place, a block in place of a statement, or None if it does not apply."""

    name: str
    scope: Literal["function", "block", "statement", "expression"]
    run: Callable[[Any, Sizes], Any]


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
                verify_function(function, one.name)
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
