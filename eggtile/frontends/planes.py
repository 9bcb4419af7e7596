"""From a traced program with complex tensors (`pairs.py`) to one that has only real ones.

Each complex tensor gets one of two forms. What arithmetic makes is two planes, on which kernels
need no shuffles. What lies interleaved, as an input does, stays so through views and updates, which
are then made in place:

    Update(pair(x, y), v)          pair(Update(x, real v), Update(y, imag v))
    Update(from_interleaved(m), v) from_interleaved(Update(m, interleaved v))

A loop carries planes, unless each trip ends with the value interleaved, as after an FFT.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from eggtile.errors import written_at
from eggtile.frontends import pairs
from eggtile.frontends.pairs import FROM_INTERLEAVED, INTERLEAVED, PAIR, PARTS, is_complex
from eggtile.ir import build, control
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import part_of
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import index_map
from eggtile.ir.tensor import Tensor

_MOVES = ir.View | ir.Reshape | ir.Update | ir.Gather | ir.Scatter


def without_complex(roots: Sequence[Tensor]) -> list[Tensor]:
    """The roots themselves are real."""
    tensors = postorder(roots, lambda t: t.args)
    if not any(map(is_complex, tensors)):
        return list(roots)
    lowering = _Lowering(tensors)
    for t in tensors:
        with written_at(t.line):
            lowering.new[t] = lowering.lowered(t)
    return [lowering.new[t] for t in roots]


class _Slots:
    """Where the values of a loop or a branch go, once each complex one is two planes or one
    interleaved tensor."""

    def __init__(self, values: Sequence[Tensor], are_interleaved: Sequence[bool]) -> None:
        self._are_interleaved = are_interleaved
        pending = zip(values, are_interleaved, strict=True)
        widths = (2 if is_complex(t) and not is_whole else 1 for t, is_whole in pending)
        self._starts = [0, *itertools.accumulate(widths)]

    def flattened(self, values: Sequence[Tensor]) -> Iterator[Tensor]:
        for t, is_whole in zip(values, self._are_interleaved, strict=True):
            if not is_complex(t):
                yield t
            else:
                yield from [_in_memory(t)] if is_whole else pairs.parts(t)

    def value(self, t: Tensor) -> Tensor:
        """Of a `Carried` or a `Result`, whose owner has been lowered."""
        assert isinstance(t.op, ir.Carried | ir.Result)
        start, op = self._starts[t.op.number], t.op
        if not is_complex(t):
            return replace(t, op=replace(op, number=start))
        plane = replace(t, op=replace(op, number=start), dtype=part_of(t.dtype))
        if self._are_interleaved[op.number]:
            return pairs.from_interleaved(replace(plane, shape=(*t.shape, 2)))
        return pairs.pair(plane, replace(plane, op=replace(op, number=start + 1)))


class _Lowering:
    """In `new`, a complex tensor is a pair of real ones, or is made from an interleaved one."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.new: dict[Tensor, Tensor] = {}
        self._slots: dict[Tensor | str, _Slots] = {}  # by statement, and by a loop's counter
        for t in tensors:
            if isinstance(t.op, ir.Loop):
                nexts = control.loop_parts(t).nexts
                are_interleaved = [_ends_interleaved(x) for x in nexts]
                self._slots[t] = self._slots[t.op.counter] = _Slots(nexts, are_interleaved)
            elif isinstance(t.op, ir.If):
                results = control.results_like(t)
                self._slots[t] = _Slots(results, [False] * len(results))

    def lowered(self, t: Tensor) -> Tensor:
        args = tuple(self.new[x] for x in t.args)
        same = t if args == t.args else replace(t, args=args)
        match t.op:
            case ir.Carried(loop):
                return self._slots[loop].value(t)
            case ir.Result() if t.args[0] in self._slots:
                return self._slots[t.args[0]].value(same)
            case ir.Loop():
                slots, (start, *values, body) = self._slots[t], args
                half = len(values) // 2
                firsts, carried = slots.flattened(values[:half]), slots.flattened(values[half:])
                return replace(t, args=(start, *firsts, *carried, _scope(body, slots, skipped=1)))
            case ir.If():
                return replace(t, args=(args[0], *(_scope(x, self._slots[t]) for x in args[1:])))
            case ir.Cast() if is_complex(t) or is_complex(args[0]):
                return pairs.cast(args[0], t.dtype)
            case ir.Map() if t.op in PARTS:
                return pairs.part(args[0], PARTS.index(t.op))
            case ir.Map() if t.op == INTERLEAVED:
                return _in_memory(args[0])
        if not is_complex(t):
            return t if same is t else _moved(same, *args) if _is_view(t) else same
        if t.op in (PAIR, FROM_INTERLEAVED):
            return same
        if isinstance(t.op, ir.Scalar):
            return pairs.pair(*pairs.parts(t))
        if isinstance(t.op, ir.Blank):
            plane = build.blank(t.shape, part_of(t.dtype))
            return pairs.pair(plane, plane)
        assert isinstance(t.op, _MOVES), t.op
        if isinstance(t.args[0].op, ir.Blank) and args[-1].op == FROM_INTERLEAVED:
            # A concatenation takes the form of its first part.
            blank = build.blank((*t.shape, 2), part_of(t.dtype))
            args = (pairs.from_interleaved(blank), *args[1:])
        if args[0].op == FROM_INTERLEAVED:
            return pairs.from_interleaved(_moved(_with_last_axis(t), *map(_in_memory, args)))
        planes = ([pairs.part(x, n) if is_complex(x) else x for x in args] for n in (0, 1))
        return pairs.pair(*(_moved(t, *operands) for operands in planes))


def _is_view(t: Tensor) -> bool:
    return isinstance(t.op, ir.View | ir.Reshape)


def _ends_interleaved(t: Tensor) -> bool:
    while isinstance(t.op, _MOVES):
        t = t.args[0]
    return t.op == FROM_INTERLEAVED


def _scope(t: Tensor, slots: _Slots, skipped: int = 0) -> Tensor:
    assert isinstance(t.op, ir.Scope)
    count = t.op.results
    results = (*t.args[:skipped], *slots.flattened(t.args[skipped:count]))
    return replace(t, op=replace(t.op, results=len(results)), args=(*results, *t.args[count:]))


def _moved(t: Tensor, *args: Tensor) -> Tensor:
    """Its operation on real operands."""
    if isinstance(t.op, ir.View):
        return build.view(args[0], t.op.map)
    if isinstance(t.op, ir.Reshape):
        return build.reshape(args[0], t.shape)
    return replace(t, args=args, dtype=args[0].dtype)


def _with_last_axis(t: Tensor) -> Tensor:
    """Its operation, for tensors that have one more axis, of 2."""
    op, shape = t.op, (*t.shape, 2)
    if isinstance(op, ir.View):
        steps = [*((*row, 0) for row in op.map.steps), (*[0] * t.rank, 1)]
        op = ir.View(index_map(shape, (*op.map.offsets, 0), steps))
    elif isinstance(op, ir.Update):
        op = ir.Update((*op.starts, 0), (*op.steps, 1))
    return replace(t, op=op, shape=shape)


def _in_memory(z: Tensor) -> Tensor:
    """A tensor that has been lowered, as NumPy stores it."""
    if not is_complex(z) or z.op == FROM_INTERLEAVED:
        return pairs.interleaved(z)
    return build.concatenate([build.reshape(x, (*z.shape, 1)) for x in pairs.parts(z)], z.rank)
