"""From chosen forms to a `Graph`: the whole program, or a part that is cut out of it.

`assemble` takes a form for each class, and gives their tensors, with one more output for each
guard. `finish` gives that graph as fusion takes it, with its guards gathered and its weights set
aside.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from eggtile.extract.accuracy.guards import inspected
from eggtile.extract.accuracy.violations import gather_guards, violated
from eggtile.extract.finite_masks import infinite_masks
from eggtile.extract.narrowing import narrow_products
from eggtile.extract.selection import Selection
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.factors import multiplied_in_order
from eggtile.ir.forms import Form
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.keepdims import keep_dims
from eggtile.ir.tensor import Tensor
from eggtile.ir.weights import fold_constants
from eggtile.options import Options


class Assembled(NamedTuple):
    inputs: Sequence[Tensor]
    results: list[Tensor]
    guards: list[Tensor]  # bools, any of which says that the results are void
    tensors: dict[int, Tensor]  # of the classes in use

    @property
    def graph(self) -> Graph:
        return Graph.of(self.inputs, [*self.results, *self.guards])


class Finished(NamedTuple):
    graph: Graph  # with one more output, if it has guards that depend on a call
    misfits: list[Tensor]  # tests of the constants; if one is true, this form does not suit them
    tensors: dict[int, Tensor]  # of the classes in use


def assemble(
    selection: Selection,
    forms: Mapping[int, Form],
    outputs: Sequence[int],
    given: Container[int] | None = None,
) -> Assembled:
    """A part ends at the classes that are `given`, which become its inputs. Those are named by
    position, so that the equal layers of a network give equal graphs."""

    def is_cut(c: int) -> bool:
        return given is not None and (c in given or isinstance(forms[c].tensor.op, ir.Input))

    order = postorder(outputs, lambda c: () if is_cut(c) else forms[c].operands)
    chosen = {c: forms[c] for c in order}
    needed = selection.guards.needed([(c, chosen[c]) for c in order if not is_cut(c)], outputs)
    checked = [c for guard in needed for c in inspected(guard)]  # of which some may be unused

    def operands(c: int) -> Sequence[int]:
        return () if is_cut(c) else chosen.setdefault(c, selection.classes[c][0]).operands

    tensors: dict[int, Tensor] = {}
    inputs: list[Tensor] = []
    for c in postorder([*outputs, *checked], operands):
        if is_cut(c):
            t = forms[c].tensor
            tensors[c] = Tensor(ir.Input(str(len(inputs))), (), t.shape, t.dtype)
            inputs.append(tensors[c])
        else:
            tensors[c] = _applied(chosen[c].tensor, tuple(tensors[o] for o in chosen[c].operands))
    return Assembled(
        selection.forms.inputs if given is None else inputs,
        [tensors[c] for c in outputs],
        [violated(guard, tensors) for guard in needed],
        {c: tensors[c] for c in order},
    )


def _applied(t: Tensor, args: tuple[Tensor, ...]) -> Tensor:
    if isinstance(t.op, ir.View):  # its operand may now be a view too
        rebuilt = build.view(args[0], t.op.map)
        return rebuilt if rebuilt is args[0] else replace(rebuilt, line=t.line)
    return replace(t, args=args) if args else t


def _with_infinite_masks(assembled: Assembled) -> Assembled:
    inputs, results, guards, tensors = assembled
    order = postorder([*results, *guards], lambda t: t.args)
    replaced, more = infinite_masks(order, [*results, *guards])
    if not replaced:
        return assembled
    new: dict[Tensor, Tensor] = {}
    roots = [*results, *guards, *more, *tensors.values()]
    for t in postorder(roots, lambda t: replaced.get(t, t).args):
        made = replaced.get(t, t)
        new[t] = replace(made, args=tuple(new[a] for a in made.args)) if made.args else made
    results, guards = ([new[t] for t in part] for part in (results, [*guards, *more]))
    return Assembled(inputs, results, guards, {c: new[t] for c, t in tensors.items()})


def finish(assembled: Assembled, options: Options, keep_narrow: bool) -> Finished:
    """Each pass makes new tensors, so those of the classes go through as further outputs."""
    skips = options.math != "exact" and {"fusion", "skip-masked-blocks"}.isdisjoint(options.disable)
    if skips and options.guards:
        assembled = _with_infinite_masks(assembled)
    inputs, results, guards, tensors = assembled
    first, last = len(results), len(results) + len(tensors)
    graph = Graph.of(inputs, [*results, *tensors.values(), *guards])
    graph, misfits = gather_guards(graph, last)
    if options.math != "fast":
        graph = multiplied_in_order(graph)
    graph = narrow_products(fold_constants(keep_dims(graph), keep_narrow), options)
    proper = Graph.of(graph.inputs, [*graph.outputs[:first], *graph.outputs[last:]])
    return Finished(proper, misfits, dict(zip(tensors, graph.outputs[first:last], strict=True)))
