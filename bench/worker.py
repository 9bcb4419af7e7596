"""An object in a process of its own, which runs only while one of its methods is being called.

Idle thread pools spin, so a library that merely waits would slow down the one being timed.
"""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any


class WorkerError(Exception):
    """A call raised an exception, ran out of time or ended its process."""


class Worker:
    """Holds a copy of `subject` in a process that starts at the first call and after a crash."""

    def __init__(self, subject: Any, timeout: float = 600) -> None:
        self._subject, self._timeout = subject, timeout
        self._process: multiprocessing.process.BaseProcess | None = None

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.end(grace=5)

    def call(self, method: Callable[..., Any], *args: Any) -> Any:
        """The result of `method(subject, *args)`."""
        try:
            if self._process is None:
                self._start()
            self._signal(signal.SIGCONT)
            self._pipe.send((method, args))
            if not self._pipe.poll(self._timeout):
                self.end()
                raise WorkerError(f"no answer in {self._timeout:g} s")
            result, error = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise WorkerError(f"the process ended with status {self.end(grace=5)}") from None
        self._signal(signal.SIGSTOP)
        if error:
            raise WorkerError(error)
        return result

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._subject, far_end))
        self._process.start()
        far_end.close()
        self._pipe.recv()

    def _signal(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def end(self, grace: float = 0) -> int | None:
        """Gives the process `grace` seconds to leave, ends its group, and returns its status."""
        if self._process is None:
            return None
        self._pipe.close()
        self._signal(signal.SIGCONT)
        self._process.join(grace)
        self._signal(signal.SIGKILL)
        self._process.join()
        status, self._process = self._process.exitcode, None
        return status


def _serve(subject: Any, pipe: Connection) -> None:
    os.setpgid(0, 0)  # Signals then reach the compilers that a library starts, too.
    with contextlib.suppress(EOFError, ConnectionError):
        pipe.send("ready")
        while True:
            method, args = pipe.recv()
            try:
                answer = method(subject, *args), None
            except Exception as error:
                answer = None, f"{type(error).__name__}: {error}"
            pipe.send(answer)
