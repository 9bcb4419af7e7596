"""What a process holds as it goes on compiling and calling.

`python -m tests.process.usage 500 10000` prints it at each fifth of 500 compiles and 10,000 calls.
"""

import functools
import gc
import os
import sys
import tempfile
import threading
from contextlib import suppress

import numpy as np
import psutil

import eggtile as et


def settle():
    """Caches that have a bound are emptied, as they take long to reach it."""
    for thread in threading.enumerate():
        if thread.name == "eggtile":
            thread.join()
    for each in gc.get_objects():
        if type(each) is functools._lru_cache_wrapper and each.cache_info().maxsize:
            each.cache_clear()


def usage():
    settle()  # in a frame of its own, whose variables would keep some objects alive
    for _ in range(4):  # each takes one more level of nested tuples off its books
        gc.collect()
    process = psutil.Process()
    return {
        "MiB": round(process.memory_info().rss / 2**20, 1),
        "mappings": len(process.memory_maps(grouped=False)),
        "threads": process.num_threads(),
        "files": process.num_fds(),
        "objects": len(gc.get_objects()),
    }


def compile_and_drop(n):
    """No two numbers give the same program. One in five has a named dimension."""
    x, w = np.ones((3, n + 2), "float32"), np.arange(2 * n + 4, dtype="float32").reshape(-1, 2)
    if n % 5 == 0:
        got = et.jit(lambda x: x.sum(1) + n, dims={"x": ("rows", None)})(x) - n
    elif n % 5 % 2:
        got = et.jit(lambda x: np.exp(x - 1).sum(1))(x)
    else:
        got = et.optimize(et.tensor("x", x.shape) @ w)(x=x) @ np.float32([-1, 1])
    assert (got == n + 2).all()


def caller():
    """A function that makes five calls, by each way in, of which one fails."""
    x, out = np.ones((150, 150), "float32"), np.empty((150, 150), "float32")
    fixed = et.optimize(et.tensor("x", x.shape) * 2, threads=2)
    named = et.jit(lambda x, i: x[i] * 2, dims={"x": ("n",), "i": ("m",)})
    index = np.zeros(50, "int64")

    def calls(n):
        fixed(x=x)
        fixed(x=x.T)
        fixed.into(out, x=x)
        named(x.ravel()[: n + 2], index[: n % 40 + 2])  # shapes that it has never seen
        with suppress(et.Error):
            named(x[0], index + 150)

    return calls


def in_parts(what, step, count, parts=5):
    for n in range(count):
        step(n)
        if (n + 1) % (count // parts) == 0:
            print(what(n + 1), usage(), flush=True)


if __name__ == "__main__":
    compiles, calls = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as os.environ["EGGTILE_CACHE_DIR"]:
        in_parts("{} compiles".format, compile_and_drop, compiles)
        in_parts(lambda n: f"{5 * n} calls", caller(), calls // 5)
