"""The text form of a tile program."""

from collections.abc import Iterator

from eggtile.ir import expr as ex
from eggtile.ir.expr import Expr
from eggtile.tiles.program import Axis, Block, Loop, Module, Nest, Range


def module_text(module: Module) -> str:
    lines = []
    for function in module.functions:
        lines.append(f"function {function.name}, threads {function.threads}")
        lines += (f"  {b.role} {b.name}: {b.dtype.name}[{b.size}]" for b in function.buffers)
        lines += (f"  parallel {_range(loop)}" for loop in function.grid)
        lines += [f"  call {function.custom.operation.name}"] if function.custom else []
        lines += _block(function.custom.nests if function.custom else function.body, "    ")
    return "\n".join(lines) + "\n"


def _range(loop: Range) -> str:
    return f"{loop.name}: {loop.extent} in tiles of {loop.step}"


def _block(block: Block, indent: str) -> Iterator[str]:
    for statement in block:
        if isinstance(statement, Loop):
            yield f"{indent}for {_range(statement.range)}"
            yield from _block(statement.body, indent + "  ")
        else:
            yield from (indent + line for line in _nest(statement))


def _nest(nest: Nest) -> Iterator[str]:
    names: dict[Expr, str] = {}

    def axes(of: tuple[Axis, ...]) -> str:
        lanes = {nest.vector: f" in {nest.lanes} lanes"}
        by = {a: f" by {a.block}" * (a.block > 1) + lanes.get(a.name, "") for a in of}
        by |= {a: f" over {a.spread.threads} threads" for a in of if a.spread.digits}
        return ", ".join(f"{a.name} < {a.extent}{by[a]}" for a in of) or "once"

    def define(roots: list[Expr], indent: str) -> Iterator[str]:
        for e in ex.walk(roots):
            if e not in names:
                names[e] = _spell(e, [names[a] for a in e.args])
                if e.args:
                    yield f"{indent}t{len(names)} = {names[e]}"
                    names[e] = f"t{len(names)}"

    yield f"{nest.label}: {axes(nest.axes)}"
    yield from (f"  prefetch {buffer.name}[{offset}]" for buffer, offset in nest.prefetches)
    if fold := nest.fold:
        yield f"  {'scan' if fold.running else 'fold'} by {fold.function}: {axes(fold.axes)}"
        yield from define([fold.term], "    ")
        yield f"    yield {names[fold.term]}"
    yield from define(nest.stored, "  ")
    for s in nest.stores:
        lookup = f" + {names[s.lookup]}" if s.lookup else ""
        sign = "=" if s.function == "replace" else f"{s.function}="
        yield f"  {s.buffer.name}[{s.offset}{lookup}] {sign} {names[s.value]}"


def _spell(e: Expr, args: list[str]) -> str:
    match e:
        case ex.Const():
            return str(e.value)
        case ex.Position():
            return f"({e.index})"
        case ex.Inside():
            return f"(0 <= {e.index} < {e.extent})"
        case ex.Read():
            lookup = "" if e.lookup is None else f" + {args[-1]}"
            return f"{e.source.name}[{e.index[0]}{lookup}]" + (
                f" if {args[0]}" if e.guarded else ""
            )
        case ex.Apply():
            return f"{e.dtype.name if e.function == 'cast' else e.function}({', '.join(args)})"
        case ex.Folded():
            return "folded"
