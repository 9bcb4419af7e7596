"""The short way for dense PyTorch tensors, where a launch costs more than a small kernel does."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from eggtile.ir.sized import all_fixed
from eggtile.runtime.compiled import Spec, nbytes
from eggtile.runtime.cuda.devices import Resident
from eggtile.runtime.cuda.libraries import torch_streams
from eggtile.runtime.cuda.views import ALIGNMENT, dense_strides
from eggtile.targets import device as system

# Takes the inputs, and perhaps tensors to write into. Whatever is out of the ordinary, errors
# included, it leaves to the long way by returning NotImplemented before it has done anything.
Shortcut = Callable[[Sequence[Any], Sequence[Any] | None], Any]


def shortcut(
    torch: Any, resident: Resident, inputs: Sequence[Spec], results: Sequence[Spec]
) -> Shortcut:
    tensor, full, current_stream = torch.Tensor, torch.cuda.OutOfMemoryError, torch_streams(torch)
    driver, ordinal, run = resident.device.driver, resident.device.ordinal, resident.run
    enter, takes_streams, count = driver.enter, driver.takes_streams, len(inputs)
    place = torch.device("cuda", ordinal)
    types = [(getattr(torch, s.dtype.name, None), all_fixed(s.shape)) for s in (*inputs, *results)]
    sizes = [nbytes(spec) for spec in (*inputs, *results)]
    makers = [
        partial(torch.empty_strided, shape, dense_strides(shape, 1), dtype=dtype, device=place)
        for dtype, shape in types[count:]
    ]

    def call(values: Sequence[Any], into: Sequence[Any] | None) -> Any:
        if len(values) != count or system.forked:
            return NotImplemented
        addresses = []
        try:
            for x, (dtype, shape) in zip((*values, *into) if into else values, types):  # noqa: B905
                if (
                    type(x) is not tensor
                    or x.dtype is not dtype
                    or x.shape != shape
                    or x.device != place
                    or x.requires_grad
                    or x.is_conj()
                    or not x.is_contiguous()
                    or (address := x.data_ptr()) % ALIGNMENT
                    or (not address and 0 not in shape)
                ):
                    return NotImplemented
                addresses.append(address)
        except RuntimeError:  # it is sparse or nested
            return NotImplemented
        stream = current_stream(ordinal)
        if stream and not takes_streams:
            return NotImplemented
        if into is None:
            into = []
            for make in makers:
                try:
                    into.append(x := make())
                except full:
                    return NotImplemented
                addresses.append(x.data_ptr())
        elif _overlap(addresses, sizes, count):
            return NotImplemented
        pushed = enter()
        try:
            run(addresses, stream)
        finally:
            if pushed:
                driver.leave()
        return tuple(into)

    return call


def _overlap(addresses: Sequence[int], sizes: Sequence[int], inputs: int) -> bool:
    """Whether any buffer after the inputs overlaps another."""
    for n in range(inputs, len(addresses)):
        start, end = addresses[n], addresses[n] + sizes[n]
        for other in range(n):
            if addresses[other] < end and start < addresses[other] + sizes[other]:
                return True
    return False
