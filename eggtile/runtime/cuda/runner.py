"""Calling a program that runs on a GPU."""

import copy
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from eggtile.backends.executable import DeviceExecutable
from eggtile.errors import InvalidValue, Unsupported, located
from eggtile.ir.calling import Callers, as_complex
from eggtile.ir.dtypes import NDArray
from eggtile.ir.indexmap import FixedShape
from eggtile.ir.signature import PASSED, Check, GuardFailed
from eggtile.ir.sized import all_fixed
from eggtile.runtime import arguments, memory
from eggtile.runtime.compiled import Compiled, Spec, fail, nbytes, without_handed
from eggtile.runtime.cuda import devices, tensors
from eggtile.runtime.cuda.control import require_launchable
from eggtile.runtime.cuda.devices import Device, Resident, as_bytes
from eggtile.runtime.cuda.driver import DEFAULT_STREAM
from eggtile.runtime.cuda.libraries import device_view
from eggtile.runtime.cuda.requests import serving
from eggtile.runtime.cuda.transfers import Transfers
from eggtile.runtime.cuda.views import ALIGNMENT, DeviceView
from eggtile.targets import Target
from eggtile.targets import device as system
from eggtile.targets.target import gpu_obstacle

FRESH = object()  # in place of an array to write into: make a new one

_REPLAYS = 10  # in one timing, so that the wait for the device is a small part of it
_WARM_UPS = 3


class Runner:
    """A program, which is loaded on each device when it is first called there.

    If a guard fails, `fallback` makes the call again, given what `run` was.
    """

    def __init__(
        self,
        compiled: Compiled,
        results: Sequence[Spec],
        weights: Sequence[NDArray],
        checks: Sequence[Check],
        fallback: Callable[[Sequence[Any], Sequence[Any] | None], tuple[Any, ...]],
        callers: Callers,
    ) -> None:
        assert isinstance(compiled.executable, DeviceExecutable)
        self._target, self._executable = compiled.target, compiled.executable
        self._inputs, self._results = compiled.inputs, without_handed(results, compiled.handed)
        self._callers, self._handed = callers, compiled.handed
        self._donors = dict(compiled.donated)
        self._weights, self._checks, self._fallback = weights, checks, fallback
        self._residents: dict[Device, Resident] = {}
        self._shortcuts: dict[int, tensors.Shortcut] = {}  # by device
        self._tensor: Any = None  # PyTorch's, once one has been passed
        self._lock = threading.Lock()
        self._general: Runner | None = None  # that this one binds the named dimensions of

    def at(
        self, sizes: Mapping[str, int], inputs: tuple[Spec, ...], results: tuple[Spec, ...]
    ) -> "Runner":
        """For one binding of the named dimensions. It shares this one's code and weights."""
        other = copy.copy(self)
        other._executable, other._inputs, other._results = (
            self._executable.at(sizes),
            inputs,
            without_handed(results, self._handed),
        )
        other._general, other._residents, other._shortcuts = self, {}, {}
        other._lock = threading.Lock()
        require_launchable((k for k in other._executable.launches if not k.varies), sizes)
        return other

    def try_tensors(self, *values: Any, into: Sequence[Any] | None = None) -> Any:
        """The results, or NotImplemented unless all are PyTorch tensors that need no copy."""
        if values and type(values[0]) is self._tensor:
            shortcut = self._shortcuts.get(values[0].get_device())
            if shortcut:
                return shortcut(values, into)
        return NotImplemented

    def run(self, values: Sequence[Any], into: Sequence[Any] | None = None) -> tuple[Any, ...]:
        """The results, from any arrays on the host or on one device."""
        with suppress(GuardFailed):  # before any result that overlaps an input is delivered
            return self._run(values, into)
        return self._fallback(values, into)

    def _run(self, values: Sequence[Any], into: Sequence[Any] | None) -> tuple[Any, ...]:
        targets = [FRESH] * len(self._results) if into is None else into
        inputs = list(map(_input, values, self._inputs))
        outputs = list(map(_output, targets, self._results))
        views = [x for x in (*inputs, *outputs) if isinstance(x, DeviceView)]
        device = devices.device(_ordinal(views))
        resident = self._residents.get(device) or self._load(device)

        # Other libraries may change the thread's context, so they allocate before ours is entered.
        results, fresh = list(targets), set()
        for n, spec in enumerate(self._results):
            if targets[n] is FRESH:
                fresh.add(n)
                if views:
                    outputs[n] = made = views[0].make(spec, device)
                    results[n] = made.owner
                else:
                    outputs[n] = results[n] = memory.allocator(all_fixed(spec.shape), spec.dtype)()
        with device.entered():
            handed = self._queue(resident, inputs, outputs, fresh)
        for n, x in handed.items():
            x = as_complex(x) if self._results[n].dtype.kind == "c" else x
            results[n] = _uploaded(x, views[0], device) if views else x
        if views and device.ordinal not in self._shortcuts:
            self._offer_shortcut(resident, views[0].owner)
        return tuple(results)

    def timer(self, values: Sequence[NDArray]) -> Callable[[], float]:
        device = self._able(devices.device(system.current()))
        inputs = map(arguments.as_input, values, self._inputs)
        sizes = [*map(nbytes, self._results), *[8] * len(self._checks)]
        outputs = [np.empty(size, "uint8") for size in sizes]
        replays = _REPLAYS if self._executable.steps is None else 1
        repeated = replace(self._executable, launches=self._executable.launches * replays)
        with device.entered():
            resident = Resident(device, repeated, [*inputs, *outputs, *self._weights])

        def timed() -> float:
            with (
                device.entered(),
                serving(self._callers, device.driver, device.pool, DEFAULT_STREAM),
            ):
                start = time.perf_counter()
                resident.run((), DEFAULT_STREAM)
                device.driver.wait(DEFAULT_STREAM)
                return (time.perf_counter() - start) / replays

        for _ in range(_WARM_UPS):  # by which it has become a graph
            timed()
        return timed

    def _queue(
        self, resident: Resident, inputs: list[Any], outputs: list[Any], fresh: set[int]
    ) -> dict[int, NDArray]:
        """Gives the results that are handed over."""
        driver = resident.device.driver
        streams = [x.stream for x in (*inputs, *outputs) if isinstance(x, DeviceView)]
        named = [DEFAULT_STREAM if stream is None else stream for stream in streams]
        stream = named[0] if named and driver.takes_streams else DEFAULT_STREAM
        others = set(named) - {stream}
        for other in others:
            driver.order(other, stream)
        transfers = Transfers(resident.device, self._target, stream)
        try:
            addresses = list(map(transfers.input, inputs))
            busy = [x for x in inputs if isinstance(x, DeviceView)]
            for n, output in enumerate(outputs):
                if n in self._donors:
                    addresses.append(transfers.left_at(output, addresses[self._donors[n]]))
                else:
                    addresses.append(transfers.output(output, () if n in fresh else busy))
                if isinstance(output, DeviceView):
                    busy.append(output)
            with serving(self._callers, driver, resident.device.pool, stream) as server:
                if self._checks:
                    self._run_checked(resident, addresses, transfers, stream)
                else:
                    resident.run(addresses, stream)
            transfers.deliver()
            return server.handed
        finally:
            transfers.close()
            # Their owners may go on to overwrite the inputs or free them, and to read the results.
            if transfers.reads_host or None in streams:
                driver.wait(stream)
            else:
                for other in others:
                    driver.order(stream, other)

    def _run_checked(
        self, resident: Resident, addresses: list[int], transfers: Transfers, stream: int
    ) -> None:
        found = np.empty((len(self._checks), ALIGNMENT // 8), "int64")
        start = transfers.scratch(found.nbytes)
        resident.run([*addresses, *range(start, start + found.nbytes, ALIGNMENT)], stream)
        resident.device.driver.download(as_bytes(found), start, stream)
        for index, value in enumerate(found[:, 0].tolist()):
            if value != PASSED:
                fail(self._checks, index, value)

    def _load(self, device: Device) -> Resident:
        with self._lock, self._able(device).entered():
            if device not in self._residents:
                self._residents[device] = (
                    self._general._load(device).at(self._executable)
                    if self._general
                    else Resident(device, self._executable, self._weights)
                )
            return self._residents[device]

    def _able(self, device: Device) -> Device:
        if reason := obstacle(self._target, self._executable, device):
            message = f'cannot run code for {self._target.name}: {reason}. Compile it for "cuda".'
            raise Unsupported(located(message))
        return device

    def _offer_shortcut(self, resident: Resident, first: Any) -> None:
        torch = sys.modules.get("torch")
        is_plain = not (self._checks or self._donors or self._executable.requests)
        if torch and type(first) is torch.Tensor and is_plain:
            shortcut = tensors.shortcut(torch, resident, self._inputs, self._results)
            self._shortcuts[resident.device.ordinal] = shortcut
            self._tensor = torch.Tensor


def obstacle(target: Target, executable: DeviceExecutable, device: Device) -> str | None:
    """Why the device cannot run the code, or None if it can."""
    if reason := gpu_obstacle(target, device.facts):
        return reason
    if device.package != system.BINDINGS and any(k.maps for k in executable.launches):
        return "it uses tensor maps, which need cuda-bindings and not PyCUDA"
    needed, most = (
        max((k.shared_bytes for k in executable.launches), default=0),
        device.facts.block_bytes,
    )
    if needed > most:
        return f"it needs {needed:,} bytes of shared memory, and {device.facts.name} has {most:,}"
    return None


def shape_of(value: Any, name: str = "") -> FixedShape | None:
    """Of an array that shows its shape only through DLPack or CUDA's array interface. None if it
    is no such array. `name` is the input's, for errors."""
    who = f"input {name!r}" if name else "an input"
    if view := device_view(value, who):
        return view.shape
    return arguments._view(who, value).shape if hasattr(value, "__dlpack__") else None


def _uploaded(x: NDArray, like: DeviceView, device: Device) -> Any:
    """As an array of the same library."""
    made = like.make(Spec("", x.shape, x.dtype), device)
    if x.size:
        with device.entered():
            device.driver.wait()
            device.driver.upload(made.address, as_bytes(x), DEFAULT_STREAM)
            device.driver.wait(DEFAULT_STREAM)
    return made.owner


def _input(value: Any, spec: Spec) -> NDArray | DeviceView:
    view = device_view(value, f"input {spec.name!r}")
    if view is None:
        return arguments.as_input(value, spec)
    arguments.check_type("input", view.shape, view.dtype, spec)
    return view


def _output(value: Any, spec: Spec) -> NDArray | DeviceView | None:
    if value is FRESH:
        return None
    view = device_view(value, f"output {spec.name!r}")
    if view is None:
        return arguments.as_output(value, spec)
    arguments.check_type("output", view.shape, view.dtype, spec)
    if not view.writable:
        raise InvalidValue(located(f"output {spec.name!r} is read-only"))
    return view


def _ordinal(views: Sequence[DeviceView]) -> int:
    found = sorted({view.ordinal for view in views if view.ordinal is not None})
    if len(found) > 1:
        raise InvalidValue(
            located(f"the arrays are on GPUs {found[0]} and {found[1]}. Move them all to one.")
        )
    return found[0] if found else system.current()
