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
from eggtile.saturate.sandbox.messages import Done, News, TypesWanted
from eggtile.saturate.sandbox.pickler import GraphPickler

_parent: "tuple[Connection, GraphPickler]"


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
            pickler = GraphPickler(remote=_RemoteOperation)
            _parent = channel, pickler
            _send(_outcome(pickler, request))


def tell(news: object) -> None:
    """From a child, to its overseer."""
    _send(News(news))


@dataclass(frozen=True, eq=False)
class _RemoteOperation:
    """Stands in for a user's operation, whose functions stay in the parent."""

    number: int
    name: str
    _arity: int

    def _results(self, inputs: Sequence[Type]) -> Any:
        channel, pickler = _parent
        _send(TypesWanted(self.number, inputs))
        if isinstance(answer := pickler.loads(channel.recv_bytes()), Error):
            raise answer
        return answer


def _send(message: Done | News | TypesWanted) -> None:
    channel, pickler = _parent
    channel.send_bytes(pickler.dumps(message))


def _outcome(pickler: GraphPickler, request: bytes) -> Done:
    try:
        function, args = pickler.loads(request)
        return Done(result=function(*args))
    except Exception as error:
        if not isinstance(error, Error):
            error.add_note(
                "In the compiler's process:\n" + "".join(traceback.format_exception(error))
            )
        return Done(error=error)
