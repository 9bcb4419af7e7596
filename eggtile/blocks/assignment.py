"""The buffer of each value that passes between blocks, and the steps that run the program.

It takes a `Placement`, and walks it in order, knowing which values are still needed. A buffer whose
value has died may be written again: in place, by the block that reads it last. Each value that a
loop carries, or that a branch gives, needs a buffer of its own. It takes that of a value that dies
there, and is copied only from one that lives on. Where it ends in another buffer, the two swap.

    for t in range(n):                          repeat n:
        u[t] += 1                                   run    u[t] += 1        in place
        old, new = new, f(old, new)                 run    old = f(old, new)
                                                    swap   old, new

A result is made in its output, and a donated input is updated where it lies, unless its buffer
would swap. A call that fails a check must leave its inputs alone, so one that a check follows is
worked on aside and copied back.
"""

import itertools
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from eggtile.blocks.code import BlockCompiler, BlockGraph, BlockPlan
from eggtile.blocks.placement import Block, Item, Placement
from eggtile.blocks.requests import as_it_lies, may_move, result_types, shown, whole_of
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.calling import FOUND
from eggtile.ir.control import loop_parts, scope_parts
from eggtile.ir.dims import Polynomial
from eggtile.ir.dtypes import INT64
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.sized import dim_of, typical
from eggtile.ir.strides import Strided
from eggtile.ir.tensor import Tensor
from eggtile.tiles.program import (
    Bind,
    Branch,
    Buffer,
    Filled,
    Repeat,
    Request,
    Require,
    Run,
    Step,
    Steps,
    Swap,
    all_steps,
)

_SMALL = 512  # bytes, up to which a carried value is better off in registers than in its output
_LIBRARY_WORK = 1 << 16  # elements that a library's call is taken for, so that Ctrl-C is heard

Slot = tuple[Tensor, int]  # a loop, a branch or the program, and the number of a result


class Call(NamedTuple):
    """A block, on the program's buffers."""

    plan: BlockPlan
    buffers: tuple[Buffer, ...]  # of its inputs, and then its outputs
    origins: tuple[Tensor | None, ...]  # in the program, of each tensor of the block's graph
    within: tuple[Tensor, ...]  # the scopes around it


class LibraryStep(NamedTuple):
    statement: Tensor
    within: tuple[Tensor, ...]  # the scopes around it
    after: int  # so many calls


class Assigned(NamedTuple):
    """Each `Run` among the steps has the number of a call."""

    steps: Steps
    calls: list[Call]
    libraries: list[LibraryStep]


@dataclass
class _Choices:
    """What one walk finds out for the next."""

    in_place: set[Buffer]  # the donated inputs that are updated where they lie
    handed: Container[int]  # the results that go to the caller as they lie, and have no output
    outputs: dict[int, Buffer] = field(default_factory=dict)  # in place of the nth new buffer


def assign(
    graph: Graph,
    placement: Placement,
    inputs: Sequence[Buffer],
    outputs: Sequence[Buffer],
    compiler: BlockCompiler,
    in_place: bool,
    handed: Container[int],
) -> Assigned:
    """A donated input has its output's buffer. The last output is the verdict of any guards."""
    arguments = set(inputs).intersection(outputs)
    large = {b for b in arguments if in_place and typical(b.size) > 1}
    lying = {b for b in large if not (b.strided and _is_merged(b.strided, graph))}
    choices = _Choices(lying, handed)
    while True:
        walk = _Walk(graph, placement, inputs, outputs, compiler, choices)
        steps, results = walk.program()
        if unsafe := choices.in_place & walk.unsafe:
            choices.in_place -= unsafe
            continue
        made = {buffer: n for n, buffer in enumerate(walk.made)}
        direct = {
            made[buffer]: output
            for n, (buffer, output) in enumerate(zip(results, outputs, strict=False))
            if buffer in made and buffer not in walk.unsafe and output not in arguments
            if n not in handed
        }
        if not direct:
            return Assigned((*steps, *walk.copy_out(results)), walk.calls, walk.libraries)
        choices.outputs |= direct


class _Walk:
    def __init__(
        self,
        graph: Graph,
        placement: Placement,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        compiler: BlockCompiler,
        choices: _Choices,
    ) -> None:
        self.graph, self.placement, self.outputs = graph, placement, outputs
        self.compiler, self.choices = compiler, choices
        self.held = dict(zip(graph.inputs, inputs, strict=True))  # the values still needed
        self.arguments = set(self.held.values())
        self.wanted: dict[Tensor | Slot, Buffer] = {}  # where each should end up
        self.results: dict[Tensor, list[Tensor]] = {}
        for t in graph.tensors:
            if isinstance(t.op, ir.Result):
                self.results.setdefault(t.args[0], []).append(t)
        self.made: list[Buffer] = []
        self.written: set[Buffer] = set()
        self.unsafe: set[Buffer] = set()  # for the caller's memory to stand in for
        self.calls: list[Call] = []
        self.libraries: list[LibraryStep] = []
        self.within: tuple[Tensor, ...] = ()
        self.work: Polynomial = 0  # of the innermost loop's trip, so far
        self._uses: dict[Tensor, frozenset[Tensor]] = {}

    def program(self) -> tuple[Steps, list[Buffer]]:
        scope = self.graph.outputs[0].args[0]
        results = scope_parts(scope).results
        for n, (t, output) in enumerate(zip(results, self.outputs, strict=False)):
            if output in self.choices.in_place:
                self.want((scope, n), [t], output)
        steps, ends = self.scope(scope, scope, frozenset())
        self.unsafe |= {
            b for b, own in zip(ends, self.outputs, strict=False) if b is not own
        } & self.arguments
        return steps, ends

    def copy_out(self, results: Sequence[Buffer]) -> list[Step]:
        steps: list[Step] = []
        ends = zip(results, self.outputs, self.graph.outputs, strict=False)
        for n, (buffer, output, t) in enumerate(ends):
            if n in self.choices.handed:
                steps.append(Request("hand", n, (shown(buffer, whole_of(buffer, t.shape)),)))
            elif buffer is not output and t.size != 0:
                old = build.input_("old", t.shape, t.dtype)
                self.held = {t: buffer, old: output}
                donors = {0: old} if output.strided else {}
                steps += self.run([t], donors, [output])[0]
        return steps

    # ---- What is needed

    def sources(self, tensors: Iterable[Tensor]) -> frozenset[Tensor]:
        return frozenset[Tensor]().union(*(self.placement.sources[t] for t in tensors))

    def uses(self, item: Item) -> frozenset[Tensor]:
        if isinstance(item, Block):
            return self.sources([*(a for t in item.values for a in t.args), *item.exits])
        if item not in self._uses:
            scopes = (a for a in item.args if isinstance(a.op, ir.Scope))
            inner = (self.uses(each) for s in scopes for each in self.placement.scopes[s])
            count = {ir.Loop: 0, ir.Library: None}.get(type(item.op), 1)
            own = self.sources(item.args[:count])
            self._uses[item] = own.union(*inner)
        return self._uses[item]

    def want(self, slot: Slot, tensors: Sequence[Tensor], buffer: Buffer) -> None:
        """Have these, and the versions that lead to them, made in the buffer if it is free then."""

        def earlier(t: Tensor) -> Sequence[Tensor]:
            if t in self.held:
                return ()
            self.wanted[t] = buffer
            if isinstance(t.op, ir.Result):
                owner, n = t.args[0], t.op.number
                self.wanted[owner, n] = buffer
                if isinstance(owner.op, ir.Loop):
                    return [loop_parts(owner).firsts[n]]
                return [side.args[n] for side in owner.args[1:] if isinstance(owner.op, ir.If)]
            return t.args[:1] if _keeps_memory(t) else ()

        self.wanted[slot] = buffer
        postorder(tensors, earlier)

    # ---- Statements

    def scope(
        self, scope: Tensor, owner: Tensor, outer: frozenset[Tensor]
    ) -> tuple[Steps, list[Buffer]]:
        """Its steps, and the buffers of its results. `outer` has what is needed after it."""
        items, steps, exits = self.placement.scopes[scope], list[Step](), list[Buffer]()
        later = itertools.accumulate(
            map(self.uses, reversed(items)), frozenset.union, initial=outer
        )
        lives = [*later][-2::-1]
        self.within += (scope,)
        for n, (item, live) in enumerate(zip(items, lives, strict=True)):
            if isinstance(item, Block):
                ends = (s for s in items[n:] if isinstance(s, Tensor) and isinstance(s.op, ir.Loop))
                made, exits = self.block(item, next(ends, owner), live)
                steps += made
            else:
                steps += self.statement(item, exits, live)
            self.held = {t: buffer for t, buffer in self.held.items() if t in live}
        self.within = self.within[:-1]
        return tuple(steps), exits

    def statement(self, t: Tensor, exits: list[Buffer], live: frozenset[Tensor]) -> list[Step]:
        if isinstance(t.op, ir.Loop):
            return [self.loop(t, exits, live)]
        if isinstance(t.op, ir.Library):
            return self.library(t, t.op)
        steps, operand = self.at_hand(t.args[0])
        match t.op:
            case ir.Bind(name):
                return [*steps, Bind(name, operand)]
            case ir.Require(check):
                results = len(scope_parts(self.within[0]).results)
                return [*steps, self.require(operand, self.outputs[results + check])]
        return [*steps, self.branch(t, operand, live)]

    def require(self, witness: Buffer, verdict: Buffer) -> Require:
        self.unsafe |= self.written & self.arguments
        return Require(witness, verdict)

    def library(self, t: Tensor, op: ir.Library) -> list[Step]:
        """It may fail, as a check may. Its operands are shown where they lie, if they do."""
        steps: list[Step] = []

        def stored(x: Tensor) -> Buffer:
            made, buffer = self.at_hand(x)
            steps.extend(made)
            return buffer

        enabled = None if t.args[0].op == ir.Scalar(1) else stored(t.args[0])
        operands = []
        for x in t.args[1:]:
            if not (found := as_it_lies(x, self.held)):
                found = shown(buffer := stored(x), whole_of(buffer, x.shape))
            operands.append(found)
        used = {x.op.number: x for x in self.results.get(t, ()) if isinstance(x.op, ir.Result)}
        results = []
        for n, (shape, dtype) in enumerate(result_types(op)):
            # One that nothing reads still needs a place.
            x = used.get(n) or build.blank((0,), dtype)
            self.held[x] = buffer = self.new(x)
            results.append(
                Filled(buffer, shape, n in used and (FOUND in shape or may_move(buffer, x)))
            )
        self.unsafe |= self.written & self.arguments
        self.written.update(x.buffer for x in results)
        self.libraries.append(LibraryStep(t, self.within, len(self.calls)))
        self.work += _LIBRARY_WORK
        return [*steps, Request("call", op.number, tuple(operands), tuple(results), enabled)]

    def loop(self, t: Tensor, exits: list[Buffer], live: frozenset[Tensor]) -> Repeat:
        loop, homes = loop_parts(t), exits if _is_counted(t) else exits[1:]
        outer = frozenset(self.held.keys() & (live | self.uses(t)))
        self.held |= dict(zip(loop.carried, homes, strict=True))
        for n, (value, home) in enumerate(zip(loop.nexts, homes, strict=True)):
            self.want((t, n), [value], home)
        proceed = None if _is_counted(t) else exits[0]
        if proceed:
            self.want((t, -1), [loop.proceed], proceed)
        self.unsafe |= {b for b in homes if b not in self.arguments and _is_small(b)}
        before, self.work = self.work, 1
        steps, ends = self.scope(loop.body, t, outer)
        steps += self.swaps(ends, exits)
        work, self.work = self.work, before
        if any(isinstance(step, Require | Request) for step in all_steps(steps)):
            self.unsafe |= self.written & self.arguments
        self.hold_results(t, homes)
        trips = None if loop.trips is None else dim_of(loop.trips)
        return Repeat(loop.counter, trips, proceed, steps, tuple(homes), work)

    def branch(self, t: Tensor, condition: Buffer, live: frozenset[Tensor]) -> Branch:
        before = dict(self.held)
        then, homes = self.scope(t.args[1], t, live)
        self.held = before
        for n, home in enumerate(homes):
            self.want((t, n), [t.args[2].args[n]], home)
        otherwise, ends = self.scope(t.args[2], t, live)
        self.hold_results(t, homes)
        return Branch(condition, then, (*otherwise, *self.swaps(ends, homes)))

    def hold_results(self, owner: Tensor, homes: Sequence[Buffer]) -> None:
        for t in self.results.get(owner, ()):
            assert isinstance(t.op, ir.Result)
            self.held[t] = homes[t.op.number]

    def swaps(self, ends: Sequence[Buffer], homes: Sequence[Buffer]) -> Steps:
        """Those that bring each value home."""
        places, steps = list(ends), []
        for n, home in enumerate(homes):
            if (place := places[n]) is not home:
                steps.append(Swap(home, place))
                self.unsafe |= {home, place}
                places = [place if other is home else other for other in places]
        return tuple(steps)

    # ---- Blocks

    def block(
        self, block: Block, owner: Tensor, live: frozenset[Tensor]
    ) -> tuple[list[Step], list[Buffer]]:
        """Its steps, and a buffer of its own for each exit."""
        first = -1 if isinstance(owner.op, ir.Loop) else 0
        exits = list(enumerate(block.exits, first))[first < 0 and _is_counted(owner) :]
        wants = {n: self.wanted.get((owner, n)) for n, _ in exits}
        handed: dict[Tensor, int] = {}  # the values that die here, and give their buffers up
        copies: dict[int, Tensor] = {}
        for n, t in sorted(exits, key=lambda exit: wants[exit[0]] not in self.arguments):
            root = build.before_reshapes(t)
            is_ours = root in block.values or (root in self.held and self.owns(self.held[root]))
            if is_ours and root not in live and root not in handed:
                handed[root] = n
            else:
                copies[n] = t
        found = {n: None for n, t in copies.items() if isinstance(t.op, ir.Blank)}
        small = {n: t for n, t in copies.items() if t.size == 1 and n not in found}
        large = {n: t for n, t in copies.items() if n not in small and n not in found}

        needed = live | handed.keys() | self.sources(small.values())
        kept = [t for t in block.values if t in needed]
        wanted = [wants[handed[t]] if t in handed else self.wanted.get(t) for t in kept]
        outputs = [*kept, *large.values()]
        steps, made = self.compute(outputs, [*wanted, *map(wants.get, large)], needed)
        self.held |= dict(zip(kept, made, strict=False))
        buffers = dict(zip(large, made[len(kept) :], strict=True))
        buffers |= {n: self.held[t] for t, n in handed.items()}

        self.held = {t: buffer for t, buffer in self.held.items() if t in needed}
        taken = {*buffers.values(), *self.held.values()}
        for n in (*small, *found):
            want = wants[n]
            buffers[n] = want if want and want not in taken else self.new(copies[n])
            taken.add(buffers[n])
        if small:
            into = [buffers[n] for n in small]
            steps += self.run([*small.values()], {}, into)[0]
        return steps, [buffers[n] for n, _ in exits]

    def owns(self, buffer: Buffer) -> bool:
        return buffer not in self.arguments or buffer in self.choices.in_place

    def at_hand(self, t: Tensor) -> tuple[list[Step], Buffer]:
        if buffer := self.held.get(build.before_reshapes(t)):
            return [], buffer
        steps, (made,) = self.run([t], {}, [None])
        return steps, made

    def compute(
        self,
        outputs: Sequence[Tensor],
        wanted: Sequence[Buffer | None],
        needed: frozenset[Tensor],
    ) -> tuple[list[Step], list[Buffer]]:
        """Each output would best take the memory of the array that it updates; then the buffer
        that it is wanted in; and failing that, any that dies here."""
        if not outputs:
            return [], []
        read = frozenset(postorder(outputs, lambda t: () if t in self.held else t.args))
        busy = {b for t, b in self.held.items() if t in read or t in needed}
        last = read - needed
        dying = {b: t for t, b in self.held.items() if t in last and self.owns(b)}
        donors: dict[int, Tensor] = {}
        into: list[Buffer | None] = [None] * len(outputs)
        for n, t in enumerate(outputs):
            while t not in self.held and _keeps_memory(t):
                t = t.args[0]
            if t in self.held and self.held[t] in dying:
                donors[n] = dying.pop(self.held[t])
        for n, want in enumerate(wanted):
            if want and want not in busy and not want.strided:
                busy.add(want)
                into[n] = want
            elif want and want in dying and n not in donors:
                donors[n] = dying.pop(want)
        for n, (t, want) in enumerate(zip(outputs, wanted, strict=True)):
            spare = (b for b, u in dying.items() if u.type == t.type and b not in self.arguments)
            if want and n not in donors and not into[n] and (buffer := next(spare, None)):
                donors[n] = dying.pop(buffer)
        return self.run(outputs, donors, into)

    def run(
        self, outputs: Sequence[Tensor], donors: Mapping[int, Tensor], into: Sequence[Buffer | None]
    ) -> tuple[list[Step], list[Buffer]]:
        """An output goes to its donor's buffer if that pays, or else `into` one, or a new one."""
        order = postorder([*donors.values(), *outputs], lambda t: () if t in self.held else t.args)
        new: dict[Tensor, Tensor] = {}
        inputs: dict[Tensor, Tensor] = {}
        for t in order:
            if t in self.held:
                name = t.op.name if isinstance(t.op, ir.Input) else f"{t.name}.{len(inputs)}"
                shape = lying.shape if (lying := self.held[t].strided) else t.shape
                inputs[t] = Tensor(ir.Input(name), (), shape, t.dtype, t.line)
                new[t] = inputs[t] if shape == t.shape else build.reshape(inputs[t], t.shape)
            else:
                new[t] = replace(t, args=tuple(new[a] for a in t.args))
        results = [new[t] for t in outputs]
        for n, donor in donors.items():
            if results[n].shape != inputs[donor].shape:
                results[n] = build.reshape(results[n], inputs[donor].shape)
        graph = Graph.of([*inputs.values()], results)
        given = [self.held[t] for t in inputs]
        donated = tuple(sorted((n, [*inputs].index(t)) for n, t in donors.items()))
        strides = tuple((i, b.strided.strides) for i, b in enumerate(given) if b.strided)
        forced = frozenset(n for n in donors if (b := into[n]) and b.strided)
        scopes = (t.op.name for t in self.within[-1:] if isinstance(t.op, ir.Scope))
        is_tiled = any(name in self.compiler.tiled for name in scopes)
        plan = self.compiler.plan(BlockGraph(graph, donated, strides, forced, is_tiled))

        taken = {n: given[i] for n, i in plan.donated}
        made = [taken.get(n) or into[n] or self.new(t) for n, t in enumerate(outputs)]
        guards = [self.new(build.blank((), INT64))] if plan.is_guarded else []
        old = {u: t for t, u in new.items()}
        self.calls.append(
            Call(plan, (*given, *made, *guards), tuple(map(old.get, graph.tensors)), self.within)
        )
        self.written.update(made)
        self.work += plan.work
        checks = (self.require(witness, self.outputs[-1]) for witness in guards)
        return [Run(len(self.calls) - 1), *checks], made

    def new(self, t: Tensor) -> Buffer:
        number = len(self.made)
        size = self.compiler.sizes.room(t.size, t.dtype)
        self.made.append(Buffer(f"value{number}", "intermediate", t.dtype, size, t))
        return self.choices.outputs.get(number, self.made[-1])


def _is_merged(lying: Strided, graph: Graph) -> bool:
    """Whether an array of this shape is given another, which the gaps would not allow."""
    reshapes = (t for t in graph.tensors if isinstance(t.op, ir.Reshape))
    return any(t.args[0].shape == lying.shape and lying.reshaped(t.shape) is None for t in reshapes)


def _keeps_memory(t: Tensor) -> bool:
    """Whether it can lie where its first operand did."""
    return isinstance(t.op, ir.Update | ir.Scatter) or build.is_reshape(t)


def _is_counted(t: Tensor) -> bool:
    """Whether a loop makes all its trips."""
    loop = loop_parts(t)
    return loop.start.op == loop.proceed.op == ir.Scalar(1)


def _is_small(buffer: Buffer) -> bool:
    return isinstance(buffer.nbytes, int) and buffer.nbytes <= _SMALL
