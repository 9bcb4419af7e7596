"""Compiling a traced program as a `Setup` says, and running it on that back end."""

import atexit
import copy
import functools
import random
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np

from eggtile import Target, compilation, pipeline
from eggtile.backends.choice import backend_for
from eggtile.backends.cuda import module as cuda
from eggtile.claims.used import require_true
from eggtile.compilation import compile_cached, compiler_for
from eggtile.extract.algebra import FormSearch, rules_used
from eggtile.extract.form_graph import assemble
from eggtile.extract.model import lognormal
from eggtile.extract.plan import Planner
from eggtile.frontends.numpy.outside import layouts
from eggtile.ir import dims, interpret
from eggtile.ir.binding import bind
from eggtile.ir.calling import Callers, as_complex, as_floats
from eggtile.ir.graph import Graph
from eggtile.ir.interpret import evaluate
from eggtile.ir.signature import PASSED, Check
from eggtile.ir.sized import Assumptions
from eggtile.options import MATH
from eggtile.process import collector
from eggtile.runtime import entry, memory
from eggtile.runtime.compiled import fail
from eggtile.runtime.cuda.runner import FRESH
from eggtile.runtime.loader import load
from eggtile.saturate.rulebook import rulebook
from eggtile.saturate.sandbox import runaway
from eggtile.tiles.interpret import interpret as run_tiles
from eggtile.variants import ranges
from fuzz.cases import EMULATED, GPUS, INTERPRETED, NATIVE, rulesets
from fuzz.guards import fenced, guarded
from fuzz.programs.values import Mismatch
from tests.backends.cuda import emulator
from tests.backends.cuda.schedules import favouring, odd_gpu
from tests.backends.llvm.arm.emulator import MACHINES, Emulator
from tests.frontends.numpy import resized
from tests.schedules import odd_options


def options_of(setup):
    """For `optimize`, `jit` or `torch.compile`."""
    name = {"graph": "host", "tiles": "host", "gpu-tiles": "cuda-sm90"}.get(
        setup.back_end, setup.back_end
    )
    name = MACHINES[name].target if name in EMULATED else name
    target = Target(name)
    if setup.machine is not None and target.gpu and setup.machine % 2:
        target = favouring(("mma", "wgmma", "fma")[setup.machine % 3], name)
    elif setup.machine is not None:
        odd = odd_gpu if target.gpu else odd_options
        target = odd(setup.machine, setup.math, name).target
    return {
        "target": target,
        "math": setup.math,
        "threads": setup.threads,
        "disable": setup.disable,
    }


def any_size_strided():
    """`jit` uses even the smallest strided arrays where they lie."""
    return patch.object(layouts, "SMALLEST_STRIDED", 1)


def guarding(at_end):
    """Each result and arena that a program allocates touches a guard page, on the side asked."""

    def allocator(shape, dtype):
        return lambda: guarded(shape, dtype, at_end())

    def aligned(shape, dtype):
        return guarded(shape, dtype, at_end(), memory.ALIGNMENT)

    return patch.multiple(memory, allocator=allocator, aligned=aligned)


@contextmanager
def compiling(setup, *modules, may_fail=False):
    """What `optimize`, `jit` and these modules compile is a `Subject`. Gives a list of those.

    Unless it `may_fail`, a failed check is a mismatch.
    """

    def subject(traced, options, weights=None):
        made.append(Subject(traced, options, setup, may_fail))
        return made[-1]

    made = []
    with ExitStack() as stack:
        stack.enter_context(any_size_strided())
        for module in ("eggtile.optimize", "eggtile.jit", *modules):
            stack.enter_context(patch.object(import_module(module), "compile_traced", subject))
        yield made


class Subject:
    """Stands in for a `Program`. Each range of sizes is compiled when it is first called."""

    def __init__(self, traced, options, setup, may_fail=False):
        self.complex_results = traced.complex_results  # all else here sees pairs of floats
        traced = replace(traced, complex_inputs=(), complex_results=())
        self.traced, self.options, self.setup, self.may_fail = traced, options, setup, may_fail
        self.backend, self._launcher = backend_for(options.target), self
        self.outputs = traced.names
        self.inputs = {t.op.name: t.shape for t in traced.graph.inputs}
        self.ranges = (
            ranges(traced, self.backend.work_scale) if traced.graph.dimensions else [((), None)]
        )
        self.loaded, self.calls, self.rules = {}, 0, set()

    def __call__(self, mapping):
        return self.run(*(mapping[name] for name in self.inputs))

    def attempt(self, *inputs):
        return NotImplemented

    def run_into(self, inputs, targets):
        """As on a GPU, where `jit` has the program write to its arguments."""
        results = self.run(*inputs)
        for target, result in zip(targets, results, strict=True):
            if target is not FRESH:
                target[...] = result
        return tuple(r if t is FRESH else t for t, r in zip(targets, results, strict=True))

    def run(self, *inputs):
        inputs = [np.asarray(as_floats(np.asarray(x)), order="C") for x in inputs]
        sizes = bind(self.inputs, {n: x.shape for n, x in zip(self.inputs, inputs, strict=True)})
        for need in self.traced.requirements:
            if dims.evaluate(need.margin, sizes) < 0:
                raise need.error(need.reason)
        number = self.setup.variant % len(self.ranges)
        if any(dims.evaluate(n, sizes) > limit for n, limit in self.ranges[number][0]):
            number = len(self.ranges) - 1
        self.calls += 1
        with self._surroundings():
            if number not in self.loaded:
                with collector.paused():
                    self.loaded[number] = self.compile(self.ranges[number][1])
            results = self.loaded[number](inputs, sizes)
        return tuple(
            as_complex(x) if n in self.complex_results else x for n, x in enumerate(results)
        )

    @contextmanager
    def _surroundings(self):
        if self.setup.back_end in EMULATED:
            with patch.object(entry, "link", _emulator(self.setup.back_end).link):
                yield
            return

        self.at_end = (self.setup.variant + self.calls) % 4 != 0
        with guarding(lambda: self.at_end):
            yield

    def compile(self, sizes):
        traced, options, setup = self.traced, self.options, self.setup
        if setup.noise is None and not setup.prefer and not sizes and setup.back_end in NATIVE:
            return functools.partial(self._run_guarded, compile_cached(traced, options).load())
        if traced.graph.has_control:
            return self._with_control(sizes)
        options = copy.copy(options)
        options.force = setup.prefer  # but nothing asks whether they have been used
        if setup.back_end == "graph":
            return self._after_algebra(options)
        compiler = compiler_for(options.unguarded())
        rewritten = compiler.rewrite(traced.graph.resized(sizes.of) if sizes else traced.graph)
        space, _ = compiler.offer(rewritten)
        options.force = tuple(rule for rule in setup.prefer if rulesets()[rule] not in MATH)
        noise = None if setup.noise is None else lognormal(setup.noise, 1.5)
        compiler = compiler_for(options)
        plan = compiler.planner(space, noise, traced.donated, traced.strides).plan()
        self.rules.update(rewritten.used, *(launch.kernel.rules for launch in plan.launches))
        if setup.back_end in INTERPRETED:
            return self._checking(_in_tiles(compiler.lower(plan, verify=True), traced))
        module = compiler.lower(plan, verify=True)
        if setup.back_end in GPUS:
            return self._checking(_on_cuda_emulator(module, traced))
        return self._launching(compiler.emit(plan, traced.graph))

    def _launching(self, compiled):
        launcher = load(compiled, self.traced)
        if self.setup.back_end in EMULATED:
            return lambda inputs, sizes: launcher.run(*inputs)
        return functools.partial(self._run_guarded, launcher)

    def _checking(self, run):
        """From a function that gives all the outputs, to one that gives the results."""

        def checked(inputs, sizes):
            outputs, count = run(inputs, sizes), len(self.traced.names)
            for number, verdict in enumerate(outputs[count:]):
                if verdict != PASSED and self.may_fail:
                    fail(self.traced.checks, number, int(verdict))
                elif verdict != PASSED:
                    raise Mismatch("a check fails that should pass")
            return outputs[:count]

        return checked

    def _with_control(self, sizes):
        """As a user's program is compiled, but for the noise in each block's prices."""
        traced, setup, modules = self.traced, self.setup, []
        # The tile interpreter knows only the typical sizes.
        if setup.back_end == "graph" or (sizes and setup.back_end in INTERPRETED):
            return self._checking(_in_graph(traced))
        noise = None if setup.noise is None else lognormal(setup.noise, 1.5)
        is_launched = setup.back_end not in INTERPRETED | GPUS

        class Noisy(Planner):
            def __init__(self, space, options, model, _=None, *rest):
                super().__init__(space, options, model, noise, *rest)

        def generate(module):
            modules.append(module)
            return self.backend.generate(module) if is_launched else None

        with (
            patch.object(pipeline, "Planner", Noisy),
            patch.object(compilation, "backend_for", lambda _: backend),
        ):
            backend = replace(self.backend, generate=generate)
            options, assumed = self.options.unguarded(), sizes or Assumptions({}, {})
            compiled = compilation.compile_variant(traced, options, assumed)
        self.rules.update(compiled.report.uses)
        if modules[-1].requests and setup.back_end in EMULATED | GPUS:  # which no host serves
            return self._checking(_in_graph(traced) if sizes else _in_tiles(modules[-1], traced))
        if is_launched:
            return self._launching(compiled)
        runner = _on_cuda_emulator if setup.back_end in GPUS else _in_tiles
        return self._checking(runner(modules[-1], traced))

    def _after_algebra(self, options):
        """The graph's own interpreter, which is quick. Named sizes go to it as they were traced."""
        traced, violations = self.traced, ()
        if not traced.graph.dimensions:
            rules = rulebook((), options.disable, options.math)
            forms = runaway.saturate("algebra", traced.graph, rules, options).result
            estimates = self.backend.estimates(options.target)
            search = FormSearch(forms, estimates, options.force, guards=True)
            if self.setup.noise is not None:  # any rival might win by the price of its kernels
                pick = random.Random(self.setup.noise)
                found = [*search.rivals()]
                some = pick.sample(found, min(len(found), pick.randint(1, 3)))
                search.adopt({c: form for rival in some for c, form in rival.new.items()})
            selection = search.selection
            graph = assemble(selection, selection.chosen, forms.outputs).graph
            algebra = rules_used(selection)
            count = len(traced.graph.outputs)
            violations = graph.outputs[count:]
            traced = replace(traced, graph=Graph.of(graph.inputs, graph.outputs[:count]))
            self.rules.update(algebra)
            if self.setup.distrust:
                theirs = (replace(c, built_in=c.name not in algebra) for c in rules.algebra)
                rules = replace(rules, algebra=tuple(theirs))
                require_true(forms, algebra, self.traced.graph, rules, options)

        def run(inputs, sizes):
            named = dict(zip(self.inputs, inputs, strict=True))
            results = resized.run(
                self.traced if any(evaluate(violations, named)) else traced, named
            )
            if isinstance(results, Check) and self.may_fail:
                raise dims.error_for(results.kind)(results.text("(some value)"))
            if not isinstance(results, list):
                raise Mismatch("a check fails that should pass")
            return [np.array(x, order="C") for x in results]

        return run

    def _run_guarded(self, launcher, inputs, sizes):
        """Twice, with the guard pages on either side."""
        runs, donors = [], {i for _, i in self.traced.donated}
        for _ in range(2):
            own = (fenced(x, self.at_end, writable=i in donors) for i, x in enumerate(inputs))
            runs.append(launcher.run(*own))
            self.at_end = not self.at_end
        for first, second in zip(*runs, strict=True):
            if first.tobytes() != second.tobytes():
                raise Mismatch("two runs give different bits")
        return runs[0]


@functools.cache
def _emulator(name):
    folder = tempfile.mkdtemp(prefix="eggtile-fuzz-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Emulator(MACHINES[name], Path(folder))


def _in_graph(traced):
    def run(inputs, sizes):
        graph = resized.at_sizes(traced.graph, sizes)
        named = {t.op.name: x for t, x in zip(graph.inputs, inputs, strict=True)}
        return [np.array(x, order="C") for x in evaluate(graph.outputs, named)]

    return run


def _in_tiles(module, traced):
    if any(t.varies for t in traced.graph.outputs):  # it gives no shapes
        return _in_graph(traced)
    callers = Callers(traced.graph.tensors)

    def run(inputs, sizes):
        outputs = zip(run_tiles(module, inputs, callers), traced.graph.outputs, strict=True)
        return [flat.reshape(t.shape) for flat, t in outputs]

    return run


def _on_cuda_emulator(module, traced):
    executable = cuda.write(module)
    weights = [np.array(interpret.evaluate([b.recipe], {})[0]) for b in module.weights]
    emulated = emulator.Emulated(executable.source)

    def run(inputs, sizes):
        outputs = [
            guarded([dims.evaluate(n, sizes) for n in t.shape], t.dtype, True)
            for t in traced.graph.outputs
        ]
        for n, i in traced.donated:
            outputs[n][...] = inputs[i]
        emulator.run(executable.at(sizes), [*inputs, *outputs, *weights], emulated)
        return outputs

    return run
