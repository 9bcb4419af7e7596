"""Ctrl-C is answered within a second, leaves no process behind, and spoils no later compile."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import llvmlite.binding
import numpy as np
import psutil
import pytest

import eggtile as et
from eggtile.runtime.launchers import HostLauncher
from tests.process.work import PATIENCE, X, check, compile_and_check, is_running, rows
from tests.runtime import programs
from tests.saturate.sandbox.test_runaway import SLOW, write

pytestmark = pytest.mark.usefixtures("cache_folder")


@contextmanager
def interrupted(when):
    """Ctrl-C comes as soon as `when()`, and the block must end of it."""
    sent, over = [], threading.Event()

    def press():
        while not over.wait(0.001):
            if when():
                sent.append(time.process_time())
                return os.kill(os.getpid(), signal.SIGINT)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    (finger := threading.Thread(target=press)).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
        assert time.process_time() - sent[0] < 1  # CPU time ignores the machine's load
    finally:
        over.set()
        finger.join()
        signal.signal(signal.SIGINT, usual)
    assert gc.isenabled()


def chain(x):
    for n in range(60):
        x = x / (x * x + n).sum(n % 2, keepdims=True)
    return x


@pytest.mark.parametrize("stage", ["saturate_algebra", "saturate_schedules", "plan"])
def test_in_saturation_and_extraction(stage):
    with interrupted(lambda: is_running(stage)):
        et.jit(chain)(X)
    compile_and_check()


def test_in_tuning():
    with interrupted(lambda: is_running("race")):
        et.jit(lambda x: x @ x.T, tune=PATIENCE)(X)
    compile_and_check(tune=0.05)


@pytest.mark.parametrize(
    "owner, name", [(llvmlite.binding.TargetMachine, "emit_object"), (HostLauncher, "run")]
)
def test_in_a_long_call_of_native_code(owner, name, monkeypatch):
    """LLVM takes seconds over a large model, and so may each run that tuning times."""
    stall, arrivals = programs.meeting(parties=2, threads=1), np.zeros(1, "int64")
    real, ended, jitted = getattr(owner, name), [], et.jit(rows, tune=0.05)

    def stalled(*args):
        ended.append(stall._launcher.attempt(arrivals))
        return real(*args)

    monkeypatch.setattr(owner, name, stalled)
    with interrupted(lambda: arrivals[0]):
        jitted(X)
    assert not ended
    arrivals[0] = 2
    monkeypatch.undo()
    check(jitted)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_child_ends_with_an_interrupted_or_killed_parent(tmp_path, how):
    script = (
        "import signal, sys, psutil, eggtile as et\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "x = et.tensor('x', ())\n"
        "et.optimize(-x, rules=sys.argv[1], disable='slow')\n"
        "print(flush=True)\n"
        "try: et.optimize(-x, rules=sys.argv[1])\n"
        "except KeyboardInterrupt: print(psutil.Process().children(), flush=True)\n"
        "print(et.optimize(x + 1, rules=sys.argv[1], disable='slow')(x=1.0))"
    )
    command = [sys.executable, "-c", script, write(tmp_path, SLOW)]
    path = {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | path) as parent:
        parent.stdout.readline()
        (child,) = psutil.Process(parent.pid).children()
        before = child.cpu_times().user
        while child.cpu_times().user < before + 0.6:  # until it is deep in the slow rule
            time.sleep(0.05)
        start = time.monotonic()
        parent.send_signal(how)
        assert parent.stdout.readline() == (b"[]\n" if how == signal.SIGINT else b"")
        assert time.monotonic() - start < 1  # the child shares that pipe, so it has ended too
        assert parent.stdout.read() == (b"2.0\n" if how == signal.SIGINT else b"")
