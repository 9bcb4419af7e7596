"""Small programs written in LLVM IR, which test the runtime without the compiler."""

import os
import subprocess
import sys
import textwrap
from functools import cache

import numpy as np

from eggtile.backends.executable import Executable
from eggtile.backends.llvm.builder import type_of
from eggtile.backends.llvm.machine import compile_ir
from eggtile.ir.dtypes import FLOAT32, INT64
from eggtile.ir.graph import Graph
from eggtile.ir.signature import PASSED, Check, Traced
from eggtile.runtime.compiled import Compiled, Spec
from eggtile.targets import Target
from tests import ROOT
from tests.schedules import program_of

HOST = Target("host")
NO_WEIGHTS = Graph.of([], [])

_PRELUDE = "import sys\nimport numpy as np\nfrom tests.runtime import programs\n"
_compile = cache(compile_ir)


def loop(buffers, body, count, grain=1, threads=1):
    """IR that runs `body` for each %i below `count`, with the named buffers in scope."""
    loads = "\n".join(
        f"%{name}.slot = getelementptr ptr, ptr %buffers, i64 {i}\n"
        f"%{name} = load ptr, ptr %{name}.slot"
        for i, name in enumerate(buffers.split())
    )
    return f"""
        define internal void @task(ptr %buffers, i64 %begin, i64 %end, i64 %worker) {{
        entry:
          {loads}
          br label %loop
        loop:
          %i = phi i64 [%begin, %entry], [%i.next, %latch]
          {body}
          br label %latch
        latch:
          %i.next = add i64 %i, 1
          %again = icmp slt i64 %i.next, %end
          br i1 %again, label %loop, label %done
        done:
          ret void
        }}
        define void @eggtile_run(ptr %buffers, ptr %parallel) {{
          call void %parallel(ptr @task, ptr %buffers, i64 {count}, i64 {grain}, i64 {threads})
          ret void
        }}
        declare i32 @usleep(i32)
    """


def load(name, buffer, type="i64", index="%i"):
    return (
        f"%{name}.at = getelementptr {type}, ptr %{buffer}, i64 {index}\n"
        f"%{name} = load {type}, ptr %{name}.at\n"
    )


def store(value, buffer, type="i64", index="%i"):
    return (
        f"%{buffer}.to = getelementptr {type}, ptr %{buffer}, i64 {index}\n"
        f"store {type} {value}, ptr %{buffer}.to\n"
    )


def compiled(source, inputs, outputs, arena=0, weights=NO_WEIGHTS, target=HOST):
    executable = Executable(_compile(source, target), source, arena)
    return Compiled(target, 8, tuple(inputs), tuple(outputs), executable, weights)


def program(compiled, form="single", names=("0",), checks=()):
    graph = Graph.of([], [])
    return program_of(compiled, Traced(graph, form, names, checks))


def compiled_subtract(shape=(3, 4), threads=1, **options):
    """x - y, in float32."""
    body = load("a", "x", "float") + load("b", "y", "float")
    body += "%c = fsub float %a, %b\n" + store("%c", "out", "float")
    source = loop("x y out", body, int(np.prod(shape)), 16, threads)
    x, y, out = (Spec(name, shape, FLOAT32) for name in ("x", "y", "0"))
    return compiled(source, [x, y], [out], **options)


def subtract(shape=(3, 4), threads=1, **options):
    return program(compiled_subtract(shape, threads, **options))


def identity(dtype, shape=()):
    type = type_of(np.dtype(f"i{np.dtype(dtype).itemsize}"))
    source = loop("x out", load("a", "x", type) + store("%a", "out", type), int(np.prod(shape)))
    x, out = (Spec(name, shape, np.dtype(dtype)) for name in ("x", "0"))
    return program(compiled(source, [x], [out]))


def reverse_and_copy(n, form="tuple", names=("0", "1")):
    """x[::-1] and x, in int64. It goes wrong if a result overlaps x."""
    body = f"%j = sub i64 {n - 1}, %i\n" + load("a", "x", index="%j") + store("%a", "reversed")
    body += load("b", "x") + store("%b", "copy")
    x, *outputs = (Spec(name, (n,), INT64) for name in ("x", *names))
    return program(compiled(loop("x reversed copy", body, n), [x], outputs), form, names)


def checked():
    """Returns x[0]. x[1] and x[2] are the verdicts of two checks, with 0 for a pass."""
    body = load("a", "x", index=0) + store("%a", "out")
    for c in (1, 2):
        body += load(f"v{c}", "x", index=c) + f"%ok{c} = icmp eq i64 %v{c}, 0\n"
        body += f"%r{c} = select i1 %ok{c}, i64 {PASSED}, i64 %v{c}\n" + store(f"%r{c}", f"c{c}")
    outputs = [Spec(name, (), INT64) for name in "012"]
    checks = Check("index", "index ", " is out of range"), Check("value", "bad power ", "")
    source = loop("x out c1 c2", body, 1)
    return program(compiled(source, [Spec("x", (3,), INT64)], outputs), checks=checks)


def survey(count, grain, threads, sleep_us=0):
    """For each index: the worker that ran it, and its range's length. Visits are counted in x."""
    body = "%x.at = getelementptr i64, ptr %x, i64 %i\natomicrmw add ptr %x.at, i64 1 monotonic\n"
    body += "%n = sub i64 %end, %begin\n" + store("%worker", "workers") + store("%n", "lengths")
    if sleep_us:
        body += f"call i32 @usleep(i32 {sleep_us})"
    source = loop("x workers lengths", body, count, grain, threads)
    x, *outputs = (Spec(name, (count,), INT64) for name in "x01")
    return program(compiled(source, [x], outputs), "tuple", ("0", "1"))


def meeting(parties, threads):
    """Each of `threads` indices adds 1 to x[0], and waits some seconds for it to reach `parties`.

    The results are what each saw in the end, and the address of the arena.
    """
    body = f"""
          atomicrmw add ptr %x, i64 1 seq_cst
          br label %wait
        wait:
          %turn = phi i64 [0, %loop], [%turn.next, %wait]
          call i32 @usleep(i32 100)
          %seen = load atomic i64, ptr %x seq_cst, align 8
          %turn.next = add i64 %turn, 1
          %patient = icmp slt i64 %turn, 50000
          %early = icmp slt i64 %seen, {parties}
          %stay = and i1 %patient, %early
          br i1 %stay, label %wait, label %leave
        leave:
          store ptr %arena, ptr %address
    """ + store("%seen", "out")
    source = loop("x out address arena", body, threads, 1, threads)
    outputs = [Spec("0", (threads,), INT64), Spec("1", (), INT64)]
    made = compiled(source, [Spec("x", (1,), INT64)], outputs, arena=100)
    return program(made, "tuple", ("0", "1"))


def run_python(script, prelude=_PRELUDE, **environment):
    """What the script prints in a fresh process, which must end cleanly and in silence."""
    done = subprocess.run(
        [sys.executable, "-c", prelude + textwrap.dedent(script)],
        cwd=ROOT,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.strip()
