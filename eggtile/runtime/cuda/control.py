"""Loops and branches on a GPU. The host takes their steps, and queues the kernels.

It waits for the device where it has to read a condition, a size or a check. It also waits now and
then in a long loop, so that little is queued when Ctrl-C comes.
"""

import itertools
import time
from collections.abc import Iterable, Mapping

import numpy as np

from eggtile.backends.executable import (
    DeviceBind,
    DeviceBranch,
    DeviceExecutable,
    DeviceLaunch,
    DeviceRepeat,
    DeviceRequest,
    DeviceRequire,
    DeviceRun,
    DeviceSteps,
    DeviceSwap,
    Pointer,
    all_device_steps,
)
from eggtile.errors import Unsupported, located
from eggtile.ir.dims import evaluate
from eggtile.ir.dtypes import BOOL, INT64, DType
from eggtile.ir.signature import PASSED
from eggtile.runtime.cuda.driver import Driver, LoadedModule
from eggtile.runtime.cuda.requests import SERVER

_MOST = 2**31 - 1  # blocks in a launch, or rows in a tensor map
_FIRST_STRETCH = 8  # trips before the first wait
_STRETCH_SECONDS = 0.05  # of work that may be queued


def require_launchable(launches: Iterable[DeviceLaunch], sizes: Mapping[str, int]) -> None:
    if any(n > _MOST for k in launches for n in (k.blocks, *(m.rows for m in k.maps))):
        message = f"the sizes {dict(sizes)} are too large for one launch on a GPU"
        raise Unsupported(located(f"{message}. Work on smaller arrays."))


class Stepper:
    """Stands for the loaded module of an executable that has steps. Launches with no local name
    are prepared once, as a plain program's are, so a body may become a graph."""

    def __init__(self, driver: Driver, module: LoadedModule, executable: DeviceExecutable) -> None:
        self.driver, self.module, self.executable = driver, module, executable
        self.prepared: dict[DeviceRun, LoadedModule] = {}
        for step in all_device_steps(executable.steps or ()):
            if isinstance(step, DeviceRun):
                launches = [executable.launches[n] for n in step.launches]
                if not any(k.varies for k in launches):
                    self.prepared[step] = module.at([k for k in launches if k.blocks])

    def run(self, addresses: tuple[int, ...], stream: int) -> None:
        traded = (addresses[-1] + evaluate(offset, {}) for offset in self.executable.traded)
        call = _Call(self, [*addresses, *traded], stream)
        for verdict in self.executable.verdicts:
            call.write(verdict, PASSED)
        call.take(self.executable.steps or ())

    def forget(self) -> None:
        for module in self.prepared.values():
            module.forget()

    def unload(self) -> None:
        self.forget()
        self.module.unload()


class _Call:
    def __init__(self, stepper: Stepper, addresses: list[int], stream: int) -> None:
        self.stepper, self.driver = stepper, stepper.driver
        self.addresses, self.stream = addresses, stream
        self.sizes: dict[str, int] = {}
        self.stretch = self.trips_left = _FIRST_STRETCH
        self.waited_at = time.perf_counter()

    def take(self, steps: DeviceSteps) -> bool:
        """Whether every check passed."""
        for step in steps:
            match step:
                case DeviceRun():
                    self.launch(step)
                case DeviceRepeat():
                    if not self.repeat(step):
                        return False
                case DeviceBranch(condition, then, otherwise):
                    if not self.take(then if self.read(condition, BOOL) else otherwise):
                        return False
                case DeviceBind(name, value):
                    self.sizes[name] = self.read(value, INT64)
                case DeviceRequire(witness, verdict):
                    if (found := self.read(witness, INT64)) != PASSED:
                        self.write(verdict, found)
                        return False
                case DeviceSwap(a, b):
                    self.addresses[a], self.addresses[b] = self.addresses[b], self.addresses[a]
                case DeviceRequest(enabled=enabled):
                    is_enabled = not enabled or bool(self.read(enabled, BOOL))
                    SERVER.get().serve(step, is_enabled, self.addresses, self.sizes)
        return True

    def launch(self, step: DeviceRun) -> None:
        if prepared := self.stepper.prepared.get(step):
            prepared.run(tuple(self.addresses), self.stream)
            return
        launches = [self.stepper.executable.launches[n].at(self.sizes) for n in step.launches]
        require_launchable(launches, self.sizes)
        once = self.stepper.module.at([k for k in launches if k.blocks])  # so it makes no graph
        once.run(tuple(self.addresses), self.stream)

    def repeat(self, loop: DeviceRepeat) -> bool:
        trips = None if loop.trips is None else evaluate(loop.trips, self.sizes)
        for self.sizes[loop.counter] in itertools.count() if trips is None else range(trips):
            if loop.proceed and not self.read(loop.proceed, BOOL):
                break
            if not self.take(loop.body):
                return False
            self.trips_left -= 1
            if not self.trips_left:
                self.catch_up()
        return True

    def catch_up(self) -> None:
        """Wait, and aim the next stretch of trips at the time that one should take."""
        self.driver.wait(self.stream)
        before, self.waited_at = self.waited_at, time.perf_counter()
        growth = _STRETCH_SECONDS / max(self.waited_at - before, _STRETCH_SECONDS / 8)
        self.stretch = self.trips_left = max(1, int(self.stretch * growth))

    def read(self, at: Pointer, dtype: DType) -> int:
        value = np.empty(1, dtype)
        address = self.addresses[at.buffer] + evaluate(at.offset, {})
        self.driver.download(value.view("uint8"), address, self.stream)
        return int(value[0])

    def write(self, buffer: int, value: int) -> None:
        data = np.array([value], INT64).view("uint8")
        self.driver.upload(self.addresses[buffer], data, self.stream)
