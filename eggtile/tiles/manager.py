"""Running passes over a tile program, and checking it between them.

It takes a `Module` and some passes, and gives the module that they leave. A *pass* rewrites one
kind of thing: an expression, a statement, a block or a function. Its `run` is called on each of
those, from the inside out, with the tile sizes in force there. It returns what is to stand in that
thing's place, or None if it does not apply. This one drops the nests that store nothing:

    def drop_idle(statement: Statement, sizes: TileSizes) -> Block | None:
        return () if isinstance(statement, Nest) and not statement.stores else None

    run_passes(module, [StatementPass("drop-idle", drop_idle)])
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

from eggtile.ir.expr import Expr
from eggtile.tiles.program import Block, Function, Loop, Module, Statement, TileSizes
from eggtile.tiles.substitution import map_expressions
from eggtile.tiles.verify import verify_function

T = TypeVar("T")


@dataclass(frozen=True)
class ExpressionPass:
    name: str
    run: Callable[[Expr, TileSizes], Expr | None]


@dataclass(frozen=True)
class StatementPass:
    name: str
    run: Callable[[Statement, TileSizes], Block | None]


@dataclass(frozen=True)
class BlockPass:
    name: str
    run: Callable[[Block, TileSizes], Block | None]


@dataclass(frozen=True)
class FunctionPass:
    name: str
    run: Callable[[Function, TileSizes], Function | None]


Pass: TypeAlias = ExpressionPass | StatementPass | BlockPass | FunctionPass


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


class _Walk:
    def __init__(self, one: Pass) -> None:
        self.one, self.applied = one, False

    def outcome(self, new: T | None, old: T) -> T:
        if new is None:
            return old
        self.applied = True
        return new

    def function(self, function: Function) -> Function:
        function = replace(function, body=self.block(function.body, function.sizes))
        if isinstance(self.one, FunctionPass):
            return self.outcome(self.one.run(function, function.sizes), function)
        return function

    def block(self, block: Block, sizes: TileSizes) -> Block:
        block = tuple(new for statement in block for new in self.statement(statement, sizes))
        if isinstance(self.one, BlockPass):
            return self.outcome(self.one.run(block, sizes), block)
        return block

    def statement(self, statement: Statement, sizes: TileSizes) -> Block:
        if isinstance(statement, Loop):
            inner = statement.range.within(sizes)
            statement = replace(statement, body=self.block(statement.body, inner))
        elif isinstance(self.one, ExpressionPass):
            run = self.one.run
            statement = map_expressions(statement, lambda e: self.outcome(run(e, sizes), e))
        alone: Block = (statement,)
        if isinstance(self.one, StatementPass):
            return self.outcome(self.one.run(statement, sizes), alone)
        return alone
