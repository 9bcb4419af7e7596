"""A process that tries cases, so that a crash or a hang is a finding like any other."""

import gc
import multiprocessing
import os
import resource
import signal
import tempfile

from fuzz.outcomes import Outcome, Outline
from fuzz.trial import trial

_MEMORY = 4 << 30  # a step may ask the reference for far more than any program keeps
_LIFE = 5000  # cases, after which it is replaced


class Worker:
    """`prepare` is called in each new process. One that takes `patience` seconds has hung."""

    def __init__(self, prepare=None, patience=120):
        self.prepare, self.patience, self.process = prepare, patience, None

    def __enter__(self):
        self.folder = tempfile.TemporaryDirectory(prefix="eggtile-fuzz-")
        return self

    def __exit__(self, *error):
        self._stop()
        self.folder.cleanup()

    def __call__(self, case):
        if self.process and self.served >= _LIFE:
            self._stop()
        if not self.process:
            self._start()
        self.served += 1
        self.pipe.send(case)
        outline = Outline()
        try:
            while self.pipe.poll(self.patience):
                if isinstance(reply := self.pipe.recv(), Outcome):
                    return reply
                outline = reply
        except (EOFError, ConnectionError):
            status = self._stop()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            return Outcome("crash", cause, outline)
        self._stop()
        return Outcome("hang", f"no answer in {self.patience} s", outline)

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(
            target=_serve, args=(theirs, self.folder.name, self.prepare), daemon=True
        )
        self.process.start()
        self.served = 0
        theirs.close()

    def _stop(self):
        if process := self.process:
            self.process = None
            self.pipe.close()
            process.join(3)
            process.kill()
            process.join()
            return process.exitcode
        return None


def _serve(pipe, folder, prepare):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    os.environ["EGGTILE_CACHE_DIR"] = folder
    if prepare:
        prepare()
    front_ends = set()
    while True:
        try:
            case = pipe.recv()
        except EOFError:
            return
        pipe.send(trial(case, pipe.send))
        if case.front_end not in front_ends:  # what it has imported is not worth walking again
            front_ends.add(case.front_end)
            gc.freeze()
