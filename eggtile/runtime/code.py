"""One variant's code with its weights laid out, from which launchers are made for given sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Protocol

import numpy as np

from eggtile.backends.executable import Executable
from eggtile.ir.calling import Callers
from eggtile.ir.dims import INT64_RANGE, Polynomial, evaluate
from eggtile.ir.dtypes import NDArray
from eggtile.ir.signature import Check
from eggtile.runtime import entry
from eggtile.runtime.compiled import Compiled, Spec, checks_of, without_handed
from eggtile.runtime.cuda.runner import Runner
from eggtile.runtime.fallback import Fallback
from eggtile.runtime.launchers import DeviceLauncher, HostLauncher, Launcher
from eggtile.runtime.requests import serving
from eggtile.runtime.weights import Weights

Specs = tuple[Spec, ...]


class LoadedCode(Protocol):
    def launcher(self, sizes: Mapping[str, int], inputs: Specs, results: Specs) -> Launcher:
        """`sizes` binds the named dimensions, if there are any."""


def load_code(
    compiled: Compiled,
    results: Specs,
    checks: Sequence[Check],
    weights: Weights,
    spare: Fallback,
    callers: Callers,
) -> LoadedCode:
    buffers, checks = weights.prepare(compiled.weights), checks_of(compiled, checks)
    if isinstance(compiled.executable, Executable):
        return _HostCode(compiled, compiled.executable, buffers, checks, spare, callers)
    return _DeviceCode(Runner(compiled, results, buffers, checks, spare.run, callers))


class _HostCode:
    def __init__(
        self,
        compiled: Compiled,
        executable: Executable,
        weights: Sequence[NDArray],
        checks: Sequence[Check],
        fallback: Fallback,
        callers: Callers,
    ) -> None:
        self._compiled, self._executable, self._weights = compiled, executable, weights
        self._checks, self._fallback, self._callers = checks, fallback, callers
        self._library = cache(partial(entry.load, compiled))
        self._arenas: dict[int, list[NDArray]] = {}  # those that are idle, by size

    def launcher(self, sizes: Mapping[str, int], inputs: Specs, results: Specs) -> Launcher:
        compiled, weights = self._compiled, list(self._weights)
        arena_bytes = evaluate(self._executable.arena_bytes, sizes)
        if sizes:
            weights.append(np.array([_int64(n, sizes) for n in self._executable.sizes], np.int64))
            # Arenas come in powers of two, so that sizes near each other share them.
            arena_bytes = 1 << max(0, arena_bytes - 1).bit_length()
            executable = replace(self._executable, arena_bytes=arena_bytes)
            compiled = replace(compiled, executable=executable)
        outputs = (*without_handed(results, compiled.handed), *compiled.outputs[len(results) :])
        compiled = replace(compiled, inputs=inputs, outputs=outputs)
        arenas = self._arenas.setdefault(arena_bytes, [])
        linked = entry.link(compiled, weights, self._checks, self._library, arenas)
        if self._executable.requests:
            linked = serving(linked, self._callers, results, compiled.handed)
        if compiled.guarded:
            linked = self._fallback.behind(linked, len(inputs))
        return HostLauncher(linked, inputs, results, compiled.donated, compiled.strided)


class _DeviceCode:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def launcher(self, sizes: Mapping[str, int], inputs: Specs, results: Specs) -> Launcher:
        runner = self._runner.at(sizes, inputs, results) if sizes else self._runner
        return DeviceLauncher(runner, inputs)


def _int64(size: Polynomial, sizes: Mapping[str, int]) -> int:
    """One too large to hold belongs to a buffer that could not be allocated, or to none in use."""
    return int(max(INT64_RANGE[0], min(evaluate(size, sizes), INT64_RANGE[1])))
