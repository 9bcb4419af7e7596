"""A GPU program's requests. Libraries run on the host, so arrays are copied there and back."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from eggtile.backends.executable import DeviceArray, DeviceRequest
from eggtile.ir.calling import Callers, new_visit, read_only
from eggtile.ir.dims import evaluate
from eggtile.ir.dtypes import NDArray
from eggtile.runtime.cuda.driver import Driver
from eggtile.runtime.cuda.pool import DeviceBlock, Pool

SERVER: ContextVar["Server"] = ContextVar("server")


@contextmanager
def serving(callers: Callers, driver: Driver, pool: Pool, stream: int) -> Iterator["Server"]:
    """For one call."""
    token = SERVER.set(server := Server(callers, driver, pool, stream))
    try:
        yield server
    finally:
        SERVER.reset(token)
        if server.blocks:
            pool.give(*server.blocks.values())


class Server:
    def __init__(self, callers: Callers, driver: Driver, pool: Pool, stream: int) -> None:
        self._callers, self._driver, self._pool, self._stream = callers, driver, pool, stream
        self.visit = new_visit()
        self.blocks: dict[int, DeviceBlock] = {}  # those of reserved buffers, by address
        self.handed: dict[int, NDArray] = {}

    def serve(
        self, request: DeviceRequest, enabled: bool, addresses: list[int], sizes: Mapping[str, int]
    ) -> None:
        """It gives the reserved buffers among the results their `addresses`."""
        shapes = [[evaluate(n, sizes) for n in x.shape] for x in request.results]
        if request.kind == "reserve":
            for result, (nbytes,) in zip(request.results, shapes, strict=True):
                self._reserve(result.start.buffer, nbytes, addresses)
            return
        operands = [self._downloaded(x, addresses, sizes) for x in request.operands if enabled]
        if request.kind == "hand":
            self.handed[request.number] = operands[0]
            return
        caller = self._callers[request.number]
        shapes, operands = shapes[: caller.arrays], [*map(read_only, operands)]
        made = caller(operands, shapes, self.visit) if enabled else caller.skipped(shapes)
        for result, x in zip(request.results, made, strict=True):
            buffer, offset = result.start
            if result.is_reserved:
                self._reserve(buffer, x.nbytes, addresses)
            if result.is_wanted and x.size:
                data = np.array(x, order="C").reshape(-1).view("uint8")
                self._driver.upload(addresses[buffer] + evaluate(offset, sizes), data, self._stream)

    def _reserve(self, buffer: int, nbytes: int, addresses: list[int]) -> None:
        if old := self.blocks.pop(addresses[buffer], None):
            self._pool.give(old)
        block = self._pool.take(max(1, nbytes), self._stream)
        addresses[buffer], self.blocks[block.address] = block.address, block

    def _downloaded(
        self, x: DeviceArray, addresses: list[int], sizes: Mapping[str, int]
    ) -> NDArray:
        """With all that lies between its elements."""
        shape, strides = ([evaluate(n, sizes) for n in part] for part in (x.shape, x.strides))
        if 0 in shape:
            return np.empty(shape, x.dtype)
        reaches = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
        below = -sum(reach for reach in reaches if reach < 0)
        data = np.empty(sum(map(abs, reaches)) + x.dtype.itemsize, "uint8")
        start = addresses[x.start.buffer] + evaluate(x.start.offset, sizes)
        self._driver.download(data, start - below, self._stream)
        return np.ndarray(shape, x.dtype, data, below, strides)
