"""A second Python that works for this one, and can be killed.

It serves three needs. A user's rule can keep egglog in one call for ever. egglog ends its process
when it is refused memory. And egglog 13 hands its work to a thread of its own, which a forked
process lacks and would wait for. That also rules out making the child by `fork`, so one is started
afresh and kept for the next call.
"""

import atexit
import math
import os
import signal
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import psutil

from eggtile.errors import Error, located
from eggtile.ir.own import Type
from eggtile.process import forks, headroom
from eggtile.saturate.sandbox.messages import Done, News, TypesWanted
from eggtile.saturate.sandbox.pickler import GraphPickler

T = TypeVar("T")

_POLL = 0.01  # seconds between looks at the child's memory
_BLOATED = 256 << 20  # a child that has grown by more is not kept
_STARVED = (-signal.SIGKILL, -signal.SIGABRT)  # by the system, or by egglog when it is refused

_orphaned = False  # whether this is a fork, which lacks the thread that egglog had started
_children: "weakref.WeakSet[_Child]" = weakref.WeakSet()
_idle: list["_Child"] = []  # pop and append are atomic, so threads and forks need no lock


class Killed(Exception):
    """The child passed a limit. The argument says which: "time limit" or "memory limit"."""


class Overseer:
    """Sets a call's limits, and hears what the child `tell`s. This one has none."""

    deadline = math.inf  # by time.monotonic
    memory = math.inf  # bytes that the child may grow by

    def hear(self, news: Any) -> None:
        pass


def with_egglog(function: Callable[..., T], *args: object) -> T:
    """`function(*args)`, whose rules are known to stop: here if that is safe, else `in_child`."""
    if not _orphaned and headroom.spare():
        return function(*args)
    try:
        return in_child(Overseer(), function, *args)
    except Killed:
        raise headroom.lack("saturation") from None


def in_child(overseer: Overseer, function: Callable[..., T], *args: object) -> T:
    """`function(*args)`, in a process that is `Killed` at the overseer's limits.

    There, constants are zeros, and an operation gives only its types, which it asks for here. So
    users' functions run where they were written. Tensors that come back are the originals.
    """
    pickler = GraphPickler()
    request = pickler.dumps((function, args))
    child = _take()
    try:
        reply = child.ask(request, pickler, overseer)
        if reply.error is not None and _is_starved(reply.error):
            raise Killed("memory limit") from reply.error
        keep = child.memory() - child.memory_at_start < _BLOATED and not _idle
    except BaseException:
        child.end()
        raise
    if keep:
        _idle.append(child)
    else:
        child.end()
    if reply.error is not None:
        raise reply.error
    return reply.result  # type: ignore[no-any-return]


def _is_starved(error: BaseException) -> bool:
    """The child has this process's limits, and under tight ones a library fails in many ways."""
    return isinstance(error, MemoryError) or (not isinstance(error, Error) and not headroom.spare())


def _take() -> "_Child":
    """The idle child if it is still alive, or else a new one."""
    with suppress(IndexError):
        if (child := _idle.pop()).process.poll() is None:
            return child
        child.end()
    with forks.barrier:  # a fork now would keep open the ends that are meant for the child
        return _Child()


class _Child:
    def __init__(self) -> None:
        try:
            ours, theirs = socket.socketpair()
            with ours, theirs:
                ours.setblocking(True)  # whatever default timeout the user has set
                theirs.setblocking(True)
                self.channel = Connection(ours.detach())
                self.lifeline, watched = socket.socketpair()
                with watched:
                    self.process = _start(theirs.fileno(), watched.fileno())
        except OSError as error:
            raise Error(located(f"cannot start {sys.executable} to compile: {error}")) from None
        _children.add(self)
        self._watched = psutil.Process(self.process.pid)
        self.memory_at_start = 0

    def memory(self) -> int:
        try:
            return int(self._watched.memory_info().rss)
        except psutil.Error:
            return 0

    def ask(self, request: bytes, pickler: GraphPickler, overseer: Overseer) -> Done:
        """Send a call, and attend to the child's messages until it is done."""
        self._send(request)
        ceiling = math.inf  # on its memory
        next_look = 0.0  # at that
        while True:
            if self.channel.poll(_POLL):
                match pickler.loads(self._receive()):
                    case Done() as done:
                        return done
                    case News(news):
                        if ceiling == math.inf:  # it has imported what it needs
                            self.memory_at_start = self.memory_at_start or self.memory()
                            ceiling = self.memory() + overseer.memory
                        overseer.hear(news)
                    case TypesWanted(number, inputs):
                        start = time.monotonic()
                        self._send(pickler.dumps(_types(pickler.objects[number], inputs)))
                        overseer.deadline += time.monotonic() - start
            elif time.monotonic() > overseer.deadline:
                raise Killed("time limit")
            if time.monotonic() > next_look:
                next_look = time.monotonic() + _POLL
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
        if status in _STARVED or not headroom.spare():
            raise Killed("memory limit")
        raise Error(located(f"the compiler's process ended with status {status}"))

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self.disown()

    def disown(self) -> None:
        self.process.poll()  # in a fork this finds no such child, and so will not warn of one
        self.channel.close()
        self.lifeline.close()


def _start(*ends: int) -> "subprocess.Popen[bytes]":
    code = f"from eggtile.saturate.sandbox.server import serve; serve{ends}"
    settings = {
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "OPENBLAS_NUM_THREADS": "1",  # it has no use for them, and each reserves memory
    }
    return subprocess.Popen(
        [sys.executable, "-P", "-c", code],
        stdin=subprocess.DEVNULL,
        env=os.environ | settings,
        pass_fds=ends,
        process_group=0,  # Ctrl-C is for the parent to answer
    )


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
