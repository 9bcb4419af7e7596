"""Assignments between vectors of one array that cross, as a row and a column do.

NumPy copies an overlapping right side first, unless it is a vector that runs the same way as the
left. Then `a[1] = a[:, 2]` may read an element that it has just overwritten.
"""

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.memory import ArrayPlace
from eggtile.ir.indexmap import IndexMap, identity_map, index_map, row_major
from eggtile.ir.sized import all_fixed, fixed, varies


def refuse_spoilt_source(target: ArrayPlace, source: ArrayPlace) -> None:
    """NumPy itself is asked, with each element's address for its value."""
    if target.buffer is not source.buffer or target.shape != source.shape:
        return
    written, read = _addresses(target), _addresses(source)
    if not (written and read) or written.step == read.step or set(written).isdisjoint(read):
        return
    memory = np.arange(max(written[0], written[-1], read[0], read[-1]) + 1)
    into, of = (memory[at.start :: at.step][: len(at)] for at in (written, read))
    into[:] = of
    if into.tolist() != list(read):
        message = "NumPy would overwrite the right side of this assignment as it reads it"
        raise Unsupported(located(f"{message}. Add .copy() to that side."))


def _addresses(place: ArrayPlace) -> range | None:
    """Of a vector, where they are known while tracing."""
    whole = place.buffer.value.shape
    view, *others = place.path or (identity_map(whole),)
    if others or not isinstance(view, IndexMap) or len(view.shape) != 1:
        return None
    flat = view.after(index_map(whole, [0], [row_major(whole)]))
    (first,), ((step,),) = flat.offsets, flat.steps
    if varies(first, step, *view.shape) or not step or place.strides != (step,):
        return None
    start, stride = all_fixed((first, step))
    return range(start, start + stride * fixed(view.shape[0]), stride)
