"""Tidying the chains of updates that assignments to slices leave.

An assignment that later ones hide is dropped, and an array of which every element is assigned
starts from a `Blank`. Neither is done across a state of the array that something reads.
"""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from eggtile.errors import written_at
from eggtile.frontends.numpy.arrays.memory import ASSIGNED
from eggtile.ir import build
from eggtile.ir.graph import postorder
from eggtile.ir.sized import all_fixed
from eggtile.ir.tensor import Tensor, Update

Box: TypeAlias = tuple[range, ...]

_MOST_BOXES = 32  # which keeps the work linear


def tidied(roots: Sequence[Tensor], inputs: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """`inputs` has those that are to be replaced on the way."""
    tensors = postorder(roots, lambda t: t.args)
    readers = Counter([*roots, *(x for t in tensors for x in t.args)])
    inner = {t.args[0] for t in tensors if _is_assignment(t) and readers[t.args[0]] == 1}
    new: dict[Tensor, Tensor] = {}
    for t in tensors:
        new[t] = inputs.get(t) or _on(t, *(new[x] for x in t.args))
        if _is_assignment(t) and t not in inner:
            new[t] = _without_hidden(t, new[t], inner)
    return [new[t] for t in roots]


def _is_assignment(t: Tensor) -> bool:
    return t in ASSIGNED and not t.varies and not t.args[1].varies


def _on(t: Tensor, *args: Tensor) -> Tensor:
    return t if args == t.args else dataclasses.replace(t, args=args)


def _written(t: Tensor) -> Box:
    assert isinstance(t.op, Update)
    places = zip(all_fixed(t.op.starts), t.op.steps, all_fixed(t.args[1].shape), strict=True)
    return tuple(range(start, start + step * (n - 1) + 1, step) for start, step, n in places)


def _apart(a: Box, b: Box) -> bool:
    return any(r[-1] < s[0] or s[-1] < r[0] for r, s in zip(a, b, strict=True))


def _without_hidden(old: Tensor, new: Tensor, inner: set[Tensor]) -> Tensor:
    """The end of a chain, without the assignments and the base that later ones hide."""
    left: list[Box] = [tuple(map(range, all_fixed(old.shape)))]
    chain: list[Tensor] = []
    t = new
    while left and len(left) <= _MOST_BOXES and _is_assignment(old) and (not chain or old in inner):
        rest = [part for box in left for part in _without(box, _written(t))]
        if not all(_apart(box, _written(t)) for box in left):
            chain.append(t)
        left, old, t = rest, old.args[0], t.args[0]
    with written_at(t.line):
        base = t if left else build.blank(t.shape, t.dtype)
    for update in reversed(chain):
        base = _on(update, base, update.args[1])
    return base


def _without(box: Box, hole: Box) -> list[Box]:
    """Boxes that hold at least what the hole leaves of `box`."""
    if _apart(box, hole):
        return [box]
    parts: list[Box] = []
    core = list(box)
    for axis, (r, s) in enumerate(zip(box, hole, strict=True)):
        if s.step > _MOST_BOXES:
            return [box]
        stride = 1 if r.step % s.step == 0 else s.step
        hit = [
            c for c in (r[i::stride] for i in range(stride)) if c and (c[0] - s[0]) % s.step == 0
        ]
        if len(hit) != 1:
            return [box]
        (c,) = hit
        low, high = len(range(c[0], s[0], c.step)), len(range(c[0], s[-1] + 1, c.step))
        if not c[low:high]:
            return [box]
        missed = (r[i::stride] for i in range(stride) if r[i::stride] != c)
        for piece in filter(None, itertools.chain(missed, [c[:low], c[high:]])):
            parts.append((*core[:axis], piece, *core[axis + 1 :]))
        core[axis] = c[low:high]
    return parts
