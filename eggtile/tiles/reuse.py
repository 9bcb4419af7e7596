"""Memory that the host reserves, used again for a later value.

A buffer whose size nothing bounds has no place in the arena, and so no part in its reuse. In a
chain of kernels x -> a -> b -> c -> y, this gives `a` and `c` one buffer, as large as the larger.
"""

from dataclasses import dataclass, replace

from eggtile.ir.dims import local_names
from eggtile.ir.sized import dim_of, provably
from eggtile.tiles.program import Buffer, Module, Run, all_steps
from eggtile.tiles.substitution import with_buffers


@dataclass
class _Slot:
    largest: Buffer
    busy_until: int


def reuse_reserved(module: Module) -> Module:
    slots: list[_Slot] = []
    chosen: dict[Buffer, _Slot] = {}
    for buffer, (first, last) in _lives(module).items():
        free = (s for s in slots if s.busy_until < first and _may_share(buffer, s.largest))
        if not (slot := next(free, None)):
            slots.append(slot := _Slot(buffer, last))
        elif not provably(buffer.size, slot.largest.size):
            slot.largest = buffer
        slot.busy_until, chosen[buffer] = last, slot
    new = {buffer: slot.largest for buffer, slot in chosen.items() if slot.largest != buffer}
    functions = (
        f if new.keys().isdisjoint(f.buffers) else with_buffers(f, new) for f in module.functions
    )
    return replace(module, functions=tuple(functions))


def _lives(module: Module) -> dict[Buffer, tuple[int, int]]:
    """The first and last step of each that only kernels use, outside all loops and branches."""
    lives: dict[Buffer, tuple[int, int]] = {}
    others: set[Buffer] = set()
    for now, step in enumerate(module.steps or ()):
        if isinstance(step, Run):
            for buffer in module.touched(step):
                lives[buffer] = lives.get(buffer, (now,))[0], now
        else:
            others.update(b for inner in all_steps((step,)) for b in module.touched(inner))
    return {b: life for b, life in lives.items() if b.is_reserved and b not in others}


def _may_share(a: Buffer, b: Buffer) -> bool:
    """With the same names, their memory is reserved at the same step."""
    is_alike = (a.dtype, a.strided, a.interleaved) == (b.dtype, b.strided, b.interleaved)
    is_ordered = provably(a.size, b.size) or provably(b.size, a.size)
    return is_alike and is_ordered and local_names(dim_of(a.size)) == local_names(dim_of(b.size))
