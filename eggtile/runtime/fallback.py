"""What guarded code does when a guard fails: it makes the call again, by unguarded code."""

from collections.abc import Callable, Sequence
from typing import Any

from eggtile.ir.signature import GuardFailed
from eggtile.process import forks
from eggtile.runtime.entry import Entry
from eggtile.runtime.launchers import Launcher, Results


class Fallback:
    """The unguarded code is compiled when it is first needed, as most programs never need it.

    Only code that is never guarded may have nothing to `make` it with.
    """

    def __init__(self, make: Callable[[], Launcher] | None) -> None:
        self._make, self._lock = make, forks.lock()
        self._launcher: Launcher | None = None

    def run(self, inputs: Sequence[Any], targets: Sequence[Any] | None = None) -> Results:
        assert self._make
        with self._lock:
            self._launcher = launcher = self._launcher or self._make()
        return launcher.run(*inputs) if targets is None else launcher.run_into(inputs, targets)

    def behind(self, entry: Entry, inputs: int) -> Entry:
        """The entry, with no guard left to fail. A run that fails one leaves its inputs intact."""
        first, first_into = entry

        def call(*arrays: Any) -> Any:
            try:  # `suppress` would cost every call a microsecond
                return first(*arrays)
            except GuardFailed:
                pass
            return self.run(arrays)

        def call_into(*arrays: Any) -> Any:
            try:
                return first_into(*arrays)
            except GuardFailed:
                pass
            return self.run(arrays[:inputs], arrays[inputs:])

        return Entry(call, call_into)
