"""What the steps of a jitted call have done, in case the call has to be made again.

Random draws are taken back. The effects of a user's step cannot be, so its outcomes are kept. When
the call is made again, each such step gives its outcome from the first time, and does not run.
"""

import copy
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.proxies import leaves
from eggtile.frontends.numpy.library.draws import remembered

_MOST_BYTES = 64 << 20  # of outcomes, beyond which a call cannot be made again
_ENTRY_BYTES, _GENERATOR_BYTES = 100, 2600


class _Outcome(NamedTuple):
    value: Any
    error: Exception | None
    generators: Sequence[Callable[[], None]]  # each puts one as the step left it


class Journal:
    def __init__(self, kwargs: object) -> None:
        self.kwargs = kwargs  # the very dict, which only the attempts at one call share
        self._generators: list[Any] = []
        self._undoings: list[Callable[[], None]] = []
        self._outcomes: list[_Outcome] = []
        self._next = self._bytes = 0

    def watch(self, objects: Iterable[Any]) -> None:
        """Before the program runs, with all that it may draw from."""
        pairs = [(x, undoing) for x in objects if (undoing := remembered(x))]
        self._generators, self._undoings = [x for x, _ in pairs], [undo for _, undo in pairs]

    def rewind(self) -> None:
        for undoing in self._undoings:
            undoing()
        self._next = 0
        NOW.rewound = self if self._bytes else None

    def once(self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self._next += 1
        if self._next <= len(self._outcomes):
            value, error, generators = self._outcomes[self._next - 1]
            for restore in generators:
                restore()
            if error:
                raise error
            return copy.deepcopy(value)
        NOW.journal = None  # for the steps that it calls
        try:
            value = fn(*args, **kwargs)
        except Exception as raised:
            self._note(None, raised)
            raise
        finally:
            NOW.journal = self
        self._note(value, None)
        return value

    def _note(self, value: Any, error: Exception | None) -> None:
        self._bytes += _ENTRY_BYTES + _GENERATOR_BYTES * len(self._generators)
        self._bytes += sum(x.nbytes for x in leaves(value) if isinstance(x, np.ndarray))
        if self._bytes <= _MOST_BYTES:
            states = [*filter(None, map(remembered, self._generators))]
            self._outcomes.append(_Outcome(copy.deepcopy(value), error, states))

    def require_whole(self) -> None:
        if self._bytes > _MOST_BYTES:
            why = "its steps have had more effects than are remembered"
            raise Unsupported(located(f"this call has failed, and cannot be made again: {why}"))


class _Now(threading.local):
    journal: Journal | None = None  # of the innermost call
    rewound: Journal | None = None  # of the last one that failed


NOW = _Now()


def journal_of(kwargs: object) -> Journal:
    """The call's, which is new unless it has failed before."""
    journal = NOW.rewound
    if journal is None or journal.kwargs is not kwargs:
        return Journal(kwargs)
    NOW.rewound = None
    journal.require_whole()
    return journal


@contextmanager
def made_again(kwargs: object) -> Iterator[None]:
    """By the plain function."""
    outer, NOW.journal = NOW.journal, journal_of(kwargs)
    try:
        yield
    finally:
        NOW.journal = outer
