"""Jobs that run with little address space to spare, and then again with plenty."""

import json
import resource

import numpy as np
import psutil

import eggtile as et
from eggtile.backends.llvm import machine
from eggtile.runtime.memory import recycler
from tests.process.work import compile_and_check
from tests.runtime import programs


def attempt(mebibytes, job):
    recycler.release()
    usual = resource.getrlimit(resource.RLIMIT_AS)
    used = psutil.Process().memory_info().vms
    resource.setrlimit(resource.RLIMIT_AS, (used + (mebibytes << 20), usual[1]))
    try:
        return job()
    except MemoryError as error:
        ours = isinstance(error, et.Error) and str(error).startswith(("starved.py:", "work.py:"))
        return "refused" if ours else repr(error)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, usual)


def twice(mebibytes, jobs):
    first = {name: attempt(mebibytes, job) for name, job in jobs.items()}
    return {name: [first[name], job()] for name, job in jobs.items()}


def compiles():
    w = np.arange(2**24, dtype="float32")
    source = programs.loop("x", "store i64 %i, ptr %x", 1) + " " * 10**6
    jobs = {
        "constant": lambda: et.optimize(et.tensor("x", ()) + w)(x=1)[5].item() == 6,
        "LLVM": lambda: bool(machine.compile_ir(source, programs.HOST)),
    }
    # First, as egglog is yet to be loaded.
    found = twice(80, {"egglog": lambda: not compile_and_check()})
    return found | twice(8, {"compile": lambda: not compile_and_check(1)}) | twice(40, jobs)


def calls():
    n, few = 2**25, 10_000
    x = np.zeros(n, "float32")
    large, small = programs.subtract((n,)), programs.subtract((few,))
    scratch = programs.subtract((4,), arena=4 * n)
    named = et.jit(lambda x: x + 1, dims={"x": ("n",)}, disable="tiling")
    named(x[:9])
    jobs = {
        "result": lambda: large(x=x, y=x)[-1].item() == 0,
        "scratch": lambda: scratch(x=x[:4], y=x[:4])[-1].item() == 0,
        "copy": lambda: large.into(x, x=x[::-1], y=x)[-1].item() == 0,
        "named": lambda: named(x)[-1].item() == 1,
        "many small results": lambda: bool([small(x=x[:few], y=x[:few]) for _ in range(9000)]),
    }
    return twice(16, jobs)


def threads():
    survey, before = programs.survey(1000, 1, 32), psutil.Process().num_threads()

    def job():
        survey(x=(visits := np.zeros(1000, "int64")))
        assert (visits == 1).all()
        return "all" if psutil.Process().num_threads() >= before + 30 else "fewer"

    return twice(2, {"threads": job})


def main():
    print(json.dumps(threads() | compiles() | calls()))
