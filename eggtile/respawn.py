"""A second Python that works for this one, and can be killed.

It serves two needs. A user's rule can keep egglog in one call for ever. And egglog 13 hands its
work to a thread of its own, which a forked process lacks and would wait for. That also rules out
making the child by `fork`, so one is started afresh and kept for the next call.
"""

import atexit
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from eggtile.errors import Error, located
from eggtile.ir.own import Type

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    from eggtile.parcel import Parcels

T = TypeVar("T")

_POLL = 0.01  # seconds between looks at the child's memory
_BLOATED = 256 << 20  # a child that has grown by more is not kept

_orphaned = False
_children: "weakref.WeakSet[_Child]" = weakref.WeakSet()
_idle: list["_Child"] = []  # pop and append are atomic, so threads and forks need no lock
_parent: "tuple[Connection, Parcels]"  # in a child


class Killed(Exception):
    """The child passed a limit, which is its argument."""


class Overseer:
    """Sets a call's limits, and hears what the child `tell`s. This one has none."""

    deadline = float("inf")  # by time.monotonic
    memory = float("inf")  # bytes that the child may grow by

    def hear(self, news: Any) -> None:
        pass


def with_egglog(function: Callable[..., T], *args: object) -> T:
    """`function(*args)`, in a process where egglog works."""
    return _call(function, args, Overseer(), light=False) if _orphaned else function(*args)


def in_child(overseer: Overseer, function: Callable[..., T], *args: object) -> T:
    """`function(*args)`, in a process that is `Killed` at the overseer's limits.

    There, constants are zeros, and an operation gives only its types, which it asks for here. So
    users' functions run where they were written. Tensors that come back are the originals.
    """
    return _call(function, args, overseer, light=True)


def tell(news: object) -> None:
    """From a child, to its overseer."""
    _send(("news", news))


def _call(function: Callable[..., T], args: Sequence[object], overseer: Overseer, light: bool) -> T:
    from eggtile.parcel import Parcels  # most programs never need a child

    parcels = Parcels(light)
    try:
        request = parcels.dumps((function, args))
    except Exception as error:  # whatever a user's object raises when it is pickled
        cause = "this process was forked after a compile, so it compiles in another"
        advice = 'Start processes with the method "spawn".'
        raise Error(located(f"{cause}, and cannot send it the work: {error}. {advice}")) from error
    child = _take()
    try:
        failed, result = child.ask(request, parcels, overseer)
        keep = child.memory() - child.memory_at_start < _BLOATED and not _idle
    except BaseException:
        child.end()
        raise
    if keep:
        _idle.append(child)
    else:
        child.end()
    if failed:
        raise result
    return result  # type: ignore[no-any-return]


def _take() -> "_Child":
    with suppress(IndexError):
        if (child := _idle.pop()).process.poll() is None:
            return child
        child.end()
    return _Child()


class _Child:
    def __init__(self) -> None:
        from multiprocessing.connection import Connection

        import psutil

        ours, theirs = socket.socketpair()
        ours.setblocking(True)  # whatever default timeout the user has set
        theirs.setblocking(True)
        self.channel = Connection(ours.detach())
        self.lifeline, watched = socket.socketpair()
        _children.add(self)
        with theirs, watched:
            ends = theirs.fileno(), watched.fileno()
            code = f"from eggtile.respawn import serve; serve{ends}"
            try:
                self.process = subprocess.Popen(
                    [sys.executable, "-P", "-c", code],
                    stdin=subprocess.DEVNULL,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                    pass_fds=ends,
                    process_group=0,  # Ctrl-C is for the parent to answer
                )
            except OSError as error:
                self.disown()
                raise Error(located(f"cannot start {sys.executable} to compile: {error}")) from None
        self._watched = psutil.Process(self.process.pid)
        self.memory_at_start = 0

    def memory(self) -> int:
        import psutil

        try:
            return int(self._watched.memory_info().rss)
        except psutil.Error:
            return 0

    def ask(self, request: bytes, parcels: "Parcels", overseer: Overseer) -> tuple[bool, Any]:
        """Whether the call failed, and its result or exception."""
        self._send(request)
        ceiling, look = float("inf"), 0.0
        while True:
            if self.channel.poll(_POLL):
                match parcels.loads(self._receive()):
                    case "done", failed, result:
                        return failed, result
                    case "news", news:
                        if ceiling == float("inf"):  # it has imported what it needs
                            self.memory_at_start = self.memory_at_start or self.memory()
                            ceiling = self.memory() + overseer.memory
                        overseer.hear(news)
                    case "types", number, inputs:
                        start = time.monotonic()
                        self._send(parcels.dumps(_types(parcels.objects[number], inputs)))
                        overseer.deadline += time.monotonic() - start
            elif time.monotonic() > overseer.deadline:
                raise Killed("time limit")
            if time.monotonic() > look:
                look = time.monotonic() + _POLL
                if self.memory() > ceiling:
                    raise Killed("memory limit")

    def _send(self, data: bytes) -> None:
        with suppress(ConnectionError):  # the next read reports it
            self.channel.send_bytes(data)

    def _receive(self) -> bytes:
        try:
            return self.channel.recv_bytes()
        except (EOFError, OSError):
            status = self.process.wait()
        if status == -signal.SIGKILL and self.memory_at_start:  # as a system that is short does
            raise Killed("memory limit")
        raise Error(located(f"the compiler's process ended with status {status}"))

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self.disown()

    def disown(self) -> None:
        self.channel.close()
        self.lifeline.close()


def _types(operation: Any, inputs: Sequence[Type]) -> Sequence[Type] | Error:
    try:
        return operation._results(inputs)  # type: ignore[no-any-return]
    except Error as error:  # the child knows which rule to blame
        return Error(str(error))


def _after_fork() -> None:
    global _orphaned
    _orphaned = "egglog" in sys.modules
    _idle.clear()
    for child in _children:
        child.disown()


@atexit.register
def _end_idle() -> None:
    while _idle:
        _idle.pop().end()


os.register_at_fork(after_in_child=_after_fork)


# ---- In the child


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


def serve(requests: int, lifeline: int) -> None:
    from multiprocessing.connection import Connection

    from eggtile.parcel import Parcels

    global _parent
    # The parent's end closes when it dies, and SIGIO then ends this process, even inside egglog.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    channel = Connection(requests)
    with suppress(EOFError, ConnectionError):
        while True:
            request = channel.recv_bytes()
            _parent = channel, Parcels(remote=_RemoteOperation)
            _send(("done", *_outcome(_parent[1], request)))


def _outcome(parcels: "Parcels", request: bytes) -> tuple[bool, object]:
    try:
        function, args = parcels.loads(request)
        return False, function(*args)
    except Exception as error:
        if not isinstance(error, Error):
            error.add_note(
                "In the compiler's process:\n" + "".join(traceback.format_exception(error))
            )
        return True, error
