"""The method: a fresh process and an empty cache for each compile; timed programs take turns."""

import contextlib
import hashlib
import os
import signal
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

import eggtile as et
from bench.measure import ROUND_SECONDS
from bench.results import OURS
from bench.runner import Runner
from bench.saturation.families import ALL
from bench.saturation.record import Case, Worth
from bench.saturation.usage import Usage
from bench.worker import Worker, WorkerError
from eggtile.compilation import compiler_for
from eggtile.extract.exhaustive import gap
from eggtile.frontends import trace_expression
from eggtile.options import Options
from eggtile.saturate.rulebook import GROUPS
from eggtile.targets import device
from eggtile.targets.target import obstacle

MOST_SETS = 2**14  # of stored tensors, that an enumeration sets out to try
ROUNDS = 7
SLOW = 2  # seconds, from which one call is measure enough


@dataclass(frozen=True)
class Setup:
    """The options of `optimize` that a run varies."""

    target: str
    rules: tuple[str, ...] = ()
    math: str = "reorder"
    disable: tuple[str, ...] = ()


class Subject(Runner):
    """One graph, in the process that compiles it."""

    def __init__(self, family: str, size: int, setup: Setup) -> None:
        super().__init__(OURS, 0)
        self.family, self.size, self.setup = family, size, setup

    def start(self, cache: str) -> int:
        os.environ["EGGTILE_CACHE_DIR"] = cache
        self.workload = ALL[self.family].build(self.size)
        return os.getpid()

    def compile(self) -> None:
        """Weights are inputs here, so that the memory is the compiler's and not the model's."""
        shapes = self.workload.inputs | self.workload.weights
        self.expr = self.workload.fn(np, *(et.tensor(name, s) for name, s in shapes.items()))
        self.program = et.optimize(self.expr, **vars(self.setup))

    def facts(self) -> tuple[int, int, dict]:
        tensors = len(trace_expression(self.expr).graph.tensors)
        return tensors, len(self.program.kernels), self.program.stats

    def gap(self, seconds: float) -> float | None:
        def give_up(*_: object) -> None:
            raise TimeoutError

        options = Options(**vars(self.setup))
        compiler = compiler_for(options.unguarded())
        space, _ = compiler.offer(compiler.rewrite(trace_expression(self.expr).graph))
        signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            return gap(space, options, compiler.backend.cost_model, MOST_SETS)
        except TimeoutError:
            return None
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def prepare(self) -> tuple[str, float]:
        """Compiles with constant weights. Returns the code's digest and a checked call's time."""
        inputs, weights = self.workload.data()
        feeds = dict(zip(self.workload.inputs, inputs, strict=True))
        tensors = [et.tensor(name, x.shape) for name, x in feeds.items()]
        program = et.optimize(self.workload.fn(np, *tensors, *weights), **vars(self.setup))
        self.call = lambda: program(feeds)
        start = time.perf_counter()
        result, seconds = self.call(), time.perf_counter() - start
        if problem := self.workload.mismatch(result, self.workload.expected()):
            raise ValueError(f"wrong result: {problem}")
        return hashlib.sha256(program.source().encode()).hexdigest(), seconds


@contextlib.contextmanager
def _fresh(subject: Subject, timeout: float) -> Iterator[tuple[Worker, int]]:
    with (
        tempfile.TemporaryDirectory(prefix="eggtile-bench-") as cache,
        Worker(subject, timeout) as worker,
    ):
        try:
            yield worker, worker.call(Subject.start, cache)
        finally:
            worker.end()  # Nothing in it is worth waiting for, and it may be in mid-compile.


def compile_case(family: str, size: int, setup: Setup, timeout: float, gap_seconds: float) -> Case:
    case, usage = Case(family, size, setup.target), None
    try:
        with _fresh(Subject(family, size, setup), timeout) as (worker, pid):
            with Usage(pid) as usage:
                worker.call(Subject.compile)
            case.tensors, case.kernels, case.stats = worker.call(Subject.facts)
            try:
                case.gap = worker.call(Subject.gap, gap_seconds) if gap_seconds else None
            except WorkerError as error:
                case.gap_failure = str(error)
    except WorkerError as error:
        case.failure = str(error)
    if usage:
        case.seconds, case.cpu_seconds = usage.seconds, usage.cpu_seconds
        case.peak_bytes = usage.peak_bytes
    return case


def compile_family(
    family: str, sizes: Sequence[int], setup: Setup, timeout: float, gap_seconds: float
) -> Iterator[Case]:
    """Smallest first. What did not finish at one size is not tried at the next."""
    late = None
    for size in sorted(sizes):
        if late:
            yield Case(family, size, setup.target, f"not tried, as size {late} ran out of time")
            continue
        case = compile_case(family, size, setup, timeout, gap_seconds)
        if case.failure and (case.seconds or 0) >= timeout:
            late = size
        if not case.failure and case.gap is None:
            gap_seconds = 0
        yield case


def variants(setup: Setup, names: Sequence[str] | None) -> dict[str, Setup]:
    """`setup` less each of the named rules or groups; by default, each group and each file."""
    less = {name: replace(setup, disable=(name,)) for name in names or GROUPS}
    for file in () if names else setup.rules:
        less[file] = replace(setup, rules=tuple(f for f in setup.rules if f != file))
    return less


def cannot_run(target: str) -> str | None:
    """Why this machine cannot run the target's code, if it cannot."""
    found = et.Target(target)
    if not found.gpu:
        return obstacle(found)
    try:
        device.current()
    except et.Error:
        return "there is no GPU to use"
    return None


def time_rules(
    family: str, size: int, setup: Setup, less: dict[str, Setup], timeout: float
) -> list[Worth]:
    rows = {name: Worth(family, size, setup.target, name) for name in less}
    workers, digests, failures = {}, {}, {}
    times: dict[str | None, list[float]] = {}
    with contextlib.ExitStack() as stack:
        for name, variant in {None: setup, **less}.items():
            try:
                worker, _ = stack.enter_context(_fresh(Subject(family, size, variant), timeout))
                digests[name], first = worker.call(Subject.prepare)
            except WorkerError as error:
                failures[name] = str(error)
                if name is None:
                    break
                continue
            if name is not None and digests[name] == digests[None]:
                rows[name].same_code = True
                worker.end()
            else:
                workers[name], times[name] = worker, [first]
        for _ in range(ROUNDS):
            for name, worker in workers.items():
                if name not in failures and min(times[name]) < SLOW:
                    try:
                        times[name].append(worker.call(Subject.round, ROUND_SECONDS))
                    except WorkerError as error:
                        failures[name] = str(error)
    for name, row in rows.items():
        row.failure = (
            f"with all rules: {failures[None]}" if None in failures else failures.get(name)
        )
        if not row.failure:
            row.seconds_with = min(times[None])
            row.seconds_without = min(times[None if row.same_code else name])
    return list(rows.values())
