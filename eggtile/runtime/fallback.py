"""What a guarded program does when a guard fails: it makes the call again, by unguarded code."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from eggtile.ir.signature import GuardFailed
from eggtile.process import forks
from eggtile.runtime.cuda.runner import Runner
from eggtile.runtime.entry import Entry

if TYPE_CHECKING:
    from eggtile.runtime.program import Program


class Fallback:
    """The unguarded program is compiled when it is first needed, as most programs never need it.

    Only a program that is never guarded may have nothing to `make` it with.
    """

    def __init__(self, make: "Callable[[], Program] | None") -> None:
        self._make, self._lock = make, forks.lock()
        self._program: Program | None = None

    def program(self) -> "Program":
        assert self._make
        with self._lock:
            self._program = self._program or self._make()
            return self._program

    def runner(self, inputs: Sequence[Any]) -> Runner:
        """For a GPU."""
        runner = self.program()._for(inputs)._runner
        assert runner
        return runner

    def behind(self, entry: Entry, inputs: int) -> Entry:
        """The entry, with no guard left to fail. It writes over no input, so those are intact."""
        first, first_into = entry

        def call(*arrays: Any) -> Any:
            try:  # `suppress` would cost every call a microsecond
                return first(*arrays)
            except GuardFailed:
                pass
            return self.program()._run(*arrays)

        def call_into(*arrays: Any) -> Any:
            try:
                return first_into(*arrays)
            except GuardFailed:
                pass
            self.program()._run_into([*arrays[:inputs]], [*arrays[inputs:]])
            return arrays[inputs:]

        return Entry(call, call_into)
