"""Something to compile, and ways to catch a thread in the middle of it."""

import sys
import threading
import traceback

import numpy as np
import pytest

import eggtile as et
from eggtile.pipeline import Compiler

PATIENCE = 120  # seconds, against hangs
X = np.random.default_rng(0).random((40, 50), "float32")
LOG_EXP = '(rewrite (Log (Exp x)) x :name "log-exp" :ruleset reorder)\n'


def rows(x):
    return np.exp(x).sum(1)


def check(jitted, x=X):
    np.testing.assert_allclose(jitted(x), rows(x), rtol=1e-5)


def compile_and_check(n=0, **options):
    """Each number is another program."""
    check(et.jit(rows, **options), X[n:])


def is_cached(n=0):
    """Whether that program, which must come out right, took no code generation."""
    made, emit = [], Compiler.emit
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Compiler, "emit", lambda *args: made.append(args) or emit(*args))
        compile_and_check(n)
    return not made


def files(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def is_running(function):
    """Whether any thread is inside a function of that name."""
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    return any(frame.f_code.co_name == function for stack in stacks for frame, _ in stack)


class Paused(threading.Thread):
    """Runs `job` until it first enters `function`, and there waits to `finish`, or so long."""

    def __init__(self, function, job, seconds=PATIENCE):
        super().__init__(daemon=True)
        self.function, self.job, self.seconds = function, job, seconds
        self.arrived, self.released, self.done = threading.Event(), threading.Event(), False
        self.start()
        assert self.arrived.wait(PATIENCE), f"it never came to {function}"

    def run(self):
        def watch(frame, event, argument):
            if event == "call" and frame.f_code.co_name == self.function:
                sys.setprofile(None)
                self.arrived.set()
                self.released.wait(self.seconds)

        sys.setprofile(watch)
        self.job()
        self.done = True

    def finish(self):
        self.released.set()
        self.join(PATIENCE)
        assert self.done


FACTOR = 2.0


def scale(x):
    return x * np.float32(FACTOR)


def scale_cost(x):
    return 0


def scale_code(call):
    body = f"%x = load float, ptr %input0\n%y = fmul float %x, {FACTOR}\n"
    return call.kernel(body + call.store([0], "%y") + "\nret void", tasks=1)


def scaled(folder):
    """What an operation makes of 1. Its code depends on FACTOR."""
    rules = folder / "scale.egg"
    rules.write_text('(rewrite (Exp x) (Scale x) :name "own" :ruleset exact)')
    operation = et.Operation("Scale", scale, cost=scale_cost, llvm=scale_code)
    options = {"rules": rules, "operations": operation, "force": "own", "trust_rules": True}
    return et.optimize(np.exp(et.tensor("x", (1,))), **options)(x=np.ones(1, "float32")).item()
