"""The child's side: it runs each function that its parent sends, and ends when the parent does."""

import fcntl
import os
import signal
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from eggtile.errors import Error
from eggtile.ir.own import Type
from eggtile.supervisor.parcels import Parcels

_parent: "tuple[Connection, Parcels]"


def serve(requests: int, lifeline: int) -> None:
    global _parent
    # The parent's end closes when it dies, and SIGIO then ends this process, even inside egglog.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGIO])
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    channel = Connection(requests)
    with suppress(EOFError, ConnectionError):
        while True:
            request = channel.recv_bytes()
            _parent = channel, Parcels(remote=_RemoteOperation)
            _send(("done", *_outcome(_parent[1], request)))


def tell(news: object) -> None:
    """From a child, to its overseer."""
    _send(("news", news))


@dataclass(frozen=True, eq=False)
class _RemoteOperation:
    number: int
    name: str
    _arity: int

    def _results(self, inputs: Sequence[Type]) -> Any:
        channel, parcels = _parent
        _send(("types", self.number, inputs))
        if isinstance(answer := parcels.loads(channel.recv_bytes()), Error):
            raise answer
        return answer


def _send(message: object) -> None:
    channel, parcels = _parent
    channel.send_bytes(parcels.dumps(message))


def _outcome(parcels: Parcels, request: bytes) -> tuple[bool, object]:
    try:
        function, args = parcels.loads(request)
        return False, function(*args)
    except Exception as error:
        if not isinstance(error, Error):
            error.add_note(
                "In the compiler's process:\n" + "".join(traceback.format_exception(error))
            )
        return True, error
