"""Launchers: loaded code, ready to run on arrays that are given in order.

Here are those for fixed shapes, on the host and on a device. `named.py` has the one that picks
among them by a call's sizes, and `loader.py` makes whichever a program needs.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import call
from typing import Any, Protocol

import numpy as np

from eggtile.errors import InvalidType, located
from eggtile.ir.dtypes import NDArray
from eggtile.ir.signature import Donated
from eggtile.ir.strides import Strided
from eggtile.runtime import arguments
from eggtile.runtime.compiled import Spec
from eggtile.runtime.cuda.runner import FRESH, Runner
from eggtile.runtime.entry import Entry

Results = tuple[Any, ...]


class Launcher(Protocol):
    # The quick way: (*inputs) gives the results, or NotImplemented unless each is usable as it is.
    attempt: Callable[..., Any]

    def run(self, *inputs: Any) -> Results:
        """It takes anything, and copies what it must."""

    def run_into(self, inputs: Sequence[Any], targets: Sequence[Any]) -> Results:
        """On a device, a target may be `FRESH`, for a new array."""

    def timer(self, *inputs: NDArray) -> Callable[[], float]:
        """A function that runs the code on these inputs, and gives the seconds of one run."""


class HostLauncher:
    """A donated result is its input, or else the copy that was made of that."""

    def __init__(
        self,
        entry: Entry,
        inputs: Sequence[Spec],
        results: Sequence[Spec],
        donated: Donated = (),
        strided: Mapping[int, Strided] = {},
    ) -> None:
        self.attempt, self._attempt_into = entry
        self._inputs, self._results = inputs, results
        donors = {i for _, i in donated}
        self._as_inputs = [
            partial(arguments.as_input, spec=spec, written=i in donors, strided=strided.get(i))
            for i, spec in enumerate(inputs)
        ]

    def run(self, *inputs: Any) -> Results:
        results: Results = self.attempt(*inputs)
        if results is NotImplemented:
            require_count(inputs, self._inputs)
            results = self.attempt(*map(call, self._as_inputs, inputs))
        return results

    def run_into(self, inputs: Sequence[Any], targets: Sequence[Any]) -> Results:
        if self._attempt_into(*inputs, *targets) is NotImplemented:
            arrays = list(map(arguments.as_output, targets, self._results))
            dense = list(map(arguments.as_input, inputs, self._inputs))
            if self._attempt_into(*dense, *arrays) is NotImplemented:  # strided, or overlapping
                for array, result in zip(arrays, self.attempt(*dense), strict=True):
                    np.copyto(array, result)
        return tuple(targets)

    def timer(self, *inputs: NDArray) -> Callable[[], float]:
        def timed() -> float:
            start = time.perf_counter()
            self.run(*inputs)
            return time.perf_counter() - start

        return timed


class DeviceLauncher:
    def __init__(self, runner: Runner, inputs: Sequence[Spec]) -> None:
        self.attempt: Callable[..., Any] = runner.try_tensors
        self._runner, self._inputs = runner, inputs

    def run(self, *inputs: Any) -> Results:
        results: Results = self.attempt(*inputs)
        if results is NotImplemented:
            require_count(inputs, self._inputs)
            results = self._runner.run(inputs)
        return results

    def run_into(self, inputs: Sequence[Any], targets: Sequence[Any]) -> Results:
        if self.attempt(*inputs, into=targets) is NotImplemented:
            return self._runner.run(inputs, targets)
        return tuple(targets)

    def timer(self, *inputs: NDArray) -> Callable[[], float]:
        """The inputs are uploaded once, and no copying is timed."""
        return self._runner.timer(inputs)


class EmptyLauncher(HostLauncher):
    """For sizes at which every result is empty. It checks its inputs, and runs nothing."""

    def __init__(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> None:
        def empties(*values: Any) -> Results:
            for value, spec in zip(values, inputs, strict=True):
                if isinstance(value, np.ndarray):
                    arguments.as_input(value, spec)
            return tuple(np.empty(spec.shape, spec.dtype) for spec in results)

        super().__init__(Entry(empties, empties), inputs, results)

    def run_into(self, inputs: Sequence[Any], targets: Sequence[Any]) -> Results:
        pairs = zip(targets, self._results, strict=True)
        return tuple(np.empty(s.shape, s.dtype) if t is FRESH else t for t, s in pairs)


def require_count(values: Sequence[Any], inputs: Sequence[Spec]) -> None:
    if len(values) != len(inputs):
        raise InvalidType(located(f"the program takes {len(inputs)} inputs, not {len(values)}"))
