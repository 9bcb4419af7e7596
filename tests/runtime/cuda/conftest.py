"""Fixtures under which programs for a GPU really run, once for each installed driver package."""

import ctypes
import gc
import importlib
import os
import sys
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

import pytest

from eggtile.errors import DeviceError
from eggtile.runtime.cuda import copies, devices, pool, runner
from eggtile.targets import device as system
from tests.runtime.cuda.mock.library import library
from tests.runtime.cuda.mock.machine import Machine


@cache
def has_driver():
    """A real one. It must be asked before the mock is loaded."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def installed():
    return [system.BINDINGS, *[system.PYCUDA] * bool(find_spec("pycuda"))]


@contextmanager
def _using(package):
    """A fresh start, as for a process that has only this package."""

    def forget():
        copies._kernel.cache_clear()
        if bindings := sys.modules.get("eggtile.runtime.cuda.bindings"):
            bindings._encode.cache_clear()
        gc.collect()
        for device in devices._devices.values():
            with device.entered():
                device.pool.release()
        devices._devices.clear()
        system.facts.cache_clear()
        system.library.cache_clear()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(system, "packages", (package,))
        try:
            yield patch
        finally:
            forget()


@contextmanager
def mocked(package):
    machine = library().machine = Machine()
    if package == system.PYCUDA:
        flags = sys.getdlopenflags()
        sys.setdlopenflags(os.RTLD_LAZY)  # the mock has only the functions that are called
        importlib.import_module("pycuda.gpuarray")
        sys.setdlopenflags(flags)
    load = devices.Resident.__init__

    def load_with_source(resident, device, executable, data):
        machine.sources[executable.code] = executable.source
        load(resident, device, executable, data)

    def evict(device, *held):
        if device in opened:  # a failed test's programs outlive its machine
            real_evict(device, *held)

    real_evict, opened = devices._evict, devices._devices.values()
    try:
        with _using(package) as patch:
            patch.setattr(devices.Resident, "__init__", load_with_source)
            patch.setattr(devices, "_evict", evict)
            yield machine, patch
            machine.finish()
    finally:
        library().machine = None
    assert not machine.faults
    assert not machine.stack


@pytest.fixture(params=installed())
def mock(request):
    """Two mock H100s, whose `Machine` a test may look into and change."""
    if has_driver():
        pytest.skip("a real driver is loaded")
    with mocked(request.param) as (machine, _):
        machine.package = request.param
        yield machine


@pytest.fixture(params=installed())
def gpu(request):
    """Programs for "cuda", "cuda-sm80" and "cuda-sm90" run: on a real GPU, or else on the mock.

    Calling one that the device or the package cannot run skips the test. The mock runs every
    architecture, and gives each buffer fresh memory, full of 0xFF and checked to the byte.
    The value is whether the GPU is real.
    """
    obstacle = runner.obstacle

    def skip_if_unable(*arguments):
        if reason := obstacle(*arguments):
            pytest.skip(reason)

    if has_driver():
        with _using(request.param) as patch:
            try:
                system.current()
            except DeviceError as error:
                pytest.skip(str(error))
            patch.setattr(runner, "obstacle", skip_if_unable)
            yield True
        return
    with mocked(request.param) as (_, patch):
        patch.setattr(runner, "obstacle", skip_if_unable)
        patch.setattr(runner, "gpu_obstacle", lambda target, facts: None)
        patch.setattr(pool, "rounded", lambda size: max(size, 1))
        devices.device(0).pool.limit = 0
        yield False
