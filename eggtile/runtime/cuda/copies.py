"""Copying between dense buffers and device arrays of any strides and alignment."""

import math
from functools import cache

import numpy as np

from eggtile.backends.cuda.nvrtc import compile_cuda
from eggtile.backends.cuda.prelude import with_prelude
from eggtile.backends.executable import DeviceExecutable, DeviceLaunch, Pointer
from eggtile.runtime.cuda.devices import Device, Resident, as_bytes
from eggtile.runtime.cuda.views import DeviceView, dense_strides
from eggtile.targets import Target

_THREADS, _BLOCKS_A_CORE = 256, 8
_UNITS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned int", 8: "unsigned long long"}

_KERNEL = """
// `layout` has the number of units and of axes. Then, innermost first, it has each axis's extent
// and its steps in bytes through `to` and `from`.
extern "C" __global__ void strided_copy(char* to, const char* from, const long long* layout) {{
  const long long count = layout[0], axes = layout[1];
  for (long long i = blockIdx.x * {threads} + threadIdx.x; i < count; i += {step}) {{
    long long rest = i, to_offset = 0, from_offset = 0;
    for (const long long* axis = layout + 2; axis < layout + 2 + 3 * axes; axis += 3) {{
      const long long outer = rest < axis[0] ? 0 : rest / axis[0], index = rest - outer * axis[0];
      to_offset += index * axis[1];
      from_offset += index * axis[2];
      rest = outer;
    }}
    *({unit}*)(to + to_offset) = *(const {unit}*)(from + from_offset);
  }}
}}
"""


class StridedCopier:
    """Copies on one device, in its context, compiled for a target that it can run."""

    def __init__(self, device: Device, target: Target) -> None:
        self._device, self._target = device, target

    def gather(self, to: int, view: DeviceView, stream: int) -> None:
        self._copy(to, view.address, view, True, stream)

    def scatter(self, view: DeviceView, source: int, stream: int) -> None:
        self._copy(view.address, source, view, False, stream)

    def _copy(self, to: int, source: int, view: DeviceView, gathers: bool, stream: int) -> None:
        device, itemsize = self._device, view.dtype.itemsize
        size = math.prod(view.shape) * itemsize
        if view.dense:
            if size:
                device.driver.copy(to, source, size, stream)
            return
        unit = math.gcd(max(_UNITS), itemsize, view.address, *view.strides)
        dense = dense_strides(view.shape, itemsize)
        steps = (dense, view.strides) if gathers else (view.strides, dense)
        axes = [*zip(view.shape, *steps, strict=True), (itemsize // unit, unit, unit)]
        axes = [axis for axis in reversed(axes) if axis[0] > 1]
        layout = np.array([size // unit, len(axes), *(n for axis in axes for n in axis)], "int64")
        kernel = _kernel(device, self._target, unit)
        table = device.pool.take(layout.nbytes, stream)
        try:
            device.driver.upload(table.address, as_bytes(layout), stream)
            kernel.run((to, source, table.address), stream)
        finally:
            device.pool.give(table)


@cache
def _kernel(device: Device, target: Target, unit: int) -> Resident:
    blocks = device.facts.multiprocessors * _BLOCKS_A_CORE
    source = with_prelude(
        _KERNEL.format(unit=_UNITS[unit], threads=_THREADS, step=blocks * _THREADS)
    )
    launch = DeviceLaunch(
        "strided_copy", blocks, _THREADS, 0, (), tuple(Pointer(n, 0) for n in range(3))
    )
    return Resident(
        device, DeviceExecutable(compile_cuda(source, target), source, 0, (launch,)), ()
    )
