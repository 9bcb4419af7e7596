"""The weights of all of a program's variants, laid out as one file."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from eggtile.runtime.compiled import Compiled
from eggtile.runtime.weights import Weights
from eggtile.saving.export.interface import ALIGNMENT

_DEVICE_PITCH = 256  # as a GPU's own allocations are aligned


@dataclass(frozen=True)
class WeightsFile:
    """A file that is not empty starts with `stamp`, an int64 that stands for the code and the
    layout, so that another export's weights are noticed."""

    parts: tuple[bytes | memoryview, ...]
    offsets: tuple[tuple[int, ...], ...]  # by variant and buffer
    nbytes: int
    stamp: int


def lay_out(variants: Sequence[Compiled], weights: Weights, on_device: bool) -> WeightsFile:
    pitch = _DEVICE_PITCH if on_device else ALIGNMENT
    parts: list[bytes | memoryview] = []
    places: dict[bytes, int] = {}  # by content
    offsets, end = [], pitch
    apart = Weights(weights.constants())  # or the program would hold every variant's from now on
    for variant in variants:
        own = []
        for buffer in apart.prepare(variant.weights):
            data = buffer.reshape(-1).view("uint8").data
            if (digest := hashlib.sha256(data).digest()) not in places:
                places[digest], padding = end, -len(data) % pitch
                parts += [data, bytes(padding)]
                end += len(data) + padding
            own.append(places[digest])
        offsets.append(tuple(own))
    if not places:
        return WeightsFile((), tuple(offsets), 0, 0)
    layout = [(v.executable.source, str(v.weights)) for v in variants], offsets
    stamp = hashlib.sha256(ascii(layout).encode()).digest()[:8]
    number = int.from_bytes(stamp, "little", signed=True)
    return WeightsFile((stamp.ljust(pitch, b"\0"), *parts), tuple(offsets), end, number)
