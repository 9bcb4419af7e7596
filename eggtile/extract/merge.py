"""Giving a kernel several results, where a rule allows it and it pays."""

from eggtile.extract.kernels import job
from eggtile.extract.storage import Making, Storage
from eggtile.ir.tensor import Tensor

_WINDOW = 6  # how many kernels back a merge looks


def merge(storage: Storage, makings: list[Making]) -> list[Making]:
    """Both lists have producers first."""
    plan: list[Making] = []
    for later in makings:
        for back in range(1, min(_WINDOW, len(plan)) + 1):
            earlier = plan[-back]
            between = plan[len(plan) - back + 1 :]
            if _compatible(storage, earlier, later) and not any(
                making.loads.intersection(earlier.tensors) for making in between
            ):
                tensors = earlier.tensors + later.tensors
                both = storage.priced(tensors, [job(tensors, storage.stored, tensors)])
                if both.cost < earlier.cost + later.cost:
                    del plan[-back]
                    later = both
                    break
        plan.append(later)
    loaded = storage.required.union(*(making.loads for making in plan))
    return [_trimmed(storage, making, loaded) for making in plan]


def _trimmed(storage: Storage, making: Making, loaded: set[Tensor]) -> Making:
    """Less the results that only the others read, now that they share a kernel."""
    tensors = tuple(t for t in making.tensors if t in loaded)
    if len(tensors) in (0, len(making.tensors)):
        return making
    fewer = storage.priced(tensors, [job(tensors, storage.stored, making.tensors)])
    return fewer if fewer.cost <= making.cost else making


def _compatible(storage: Storage, a: Making, b: Making) -> bool:
    if a.overwrites or b.overwrites or b.loads.isdisjoint(a.loads | set(a.tensors)):
        return False
    return storage.siblings(a.tensors[0], b.tensors[0])
