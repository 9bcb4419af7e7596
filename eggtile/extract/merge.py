"""Giving a kernel several results, where a rule allows it and it pays.

It takes the search's materialisations, which have one result each, and gives a list that is no
longer. Both have producers first. So `x.min(1)` and `x.max(1)` become one kernel, which reads x
from memory once.
"""

from eggtile.extract.storage import Materialisation, Storage
from eggtile.ir.tensor import Tensor

_WINDOW = 6  # how many kernels back a merge looks


def merge(storage: Storage, ways: list[Materialisation]) -> list[Materialisation]:
    merged: list[Materialisation] = []
    for way in ways:
        for at in reversed(range(max(0, len(merged) - _WINDOW), len(merged))):
            earlier, between = merged[at], merged[at + 1 :]
            can_wait = all(other.loads.isdisjoint(earlier.tensors) for other in between)
            if can_wait and (both := _joined(storage, earlier, way)):
                del merged[at]
                way = both
                break
        merged.append(way)
    loaded = storage.required.union(*(way.loads for way in merged))
    return [_trimmed(storage, way, loaded) for way in merged]


def _joined(storage: Storage, a: Materialisation, b: Materialisation) -> Materialisation | None:
    """One kernel for both, if they have some memory in common and it is cheaper."""
    if a.overwrites or b.overwrites or b.loads.isdisjoint(a.loads | set(a.tensors)):
        return None
    if not storage.are_siblings(a.tensors[0], b.tensors[0]):
        return None
    both = storage.together(a.tensors + b.tensors, computed=a.tensors + b.tensors)
    return both if both.cost < a.cost + b.cost else None


def _trimmed(storage: Storage, way: Materialisation, loaded: set[Tensor]) -> Materialisation:
    """Less the results that only the others read, now that they share a kernel."""
    tensors = tuple(t for t in way.tensors if t in loaded)
    if len(tensors) in (0, len(way.tensors)):
        return way
    fewer = storage.together(tensors, computed=way.tensors)
    return fewer if fewer.cost <= way.cost else way
