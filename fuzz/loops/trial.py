"""Trying one case: each call under `jit` must do what the plain function's does."""

import contextlib
import copy
import itertools
import random
import re
import traceback
import warnings
from dataclasses import replace
from importlib import import_module
from unittest.mock import patch

import numpy as np

import eggtile as et
from eggtile import compilation
from eggtile.blocks.typical import Unbounded
from eggtile.errors import Unsupported
from eggtile.ir import tensor as ir
from eggtile.ir.binding import bind
from eggtile.pipeline import Compiler
from eggtile.runtime import cache
from fuzz.backends import any_size_strided, compiling, guarding, options_of
from fuzz.cases import NATIVE, TRACED
from fuzz.guards import fenced
from fuzz.loops import cutting
from fuzz.loops.generator import drafts
from fuzz.loops.plain import Unfit, answer, equal, function_of, parameters
from fuzz.outcomes import Outcome, Outline
from fuzz.programs.values import Mismatch
from tests.frontends.numpy.resized import at_sizes
from tests.programs import interpret

_RAISING = 0.3  # of the programs whose first call raises, the part that is kept
_jit = import_module("eggtile.jit")


class _Interpreted:
    """Stands in for a `Program`, and runs the graph as it was traced."""

    rules = ()

    def __init__(self, traced, options):
        self.traced, self._launcher = traced, self

    def attempt(self, *inputs):
        return NotImplemented

    def run(self, *inputs):
        graph = self.traced.graph
        if graph.dimensions:
            shapes = {t.op.name: x.shape for t, x in zip(graph.inputs, inputs, strict=True)}
            graph = at_sizes(graph, bind({t.op.name: t.shape for t in graph.inputs}, shapes))
        return interpret(replace(self.traced, graph=graph), inputs)


def program_of(seed, front_end="loops"):
    rng = random.Random(seed)
    for source, calls in drafts(seed, front_end):
        with contextlib.suppress(Unfit):
            if not answer(function_of(source), calls[0]).error or rng.random() < _RAISING:
                return source, calls
    raise AssertionError


def trial(case, tell):
    whole, calls = program_of(case.seed, case.front_end)
    source, further = cutting.cut(whole, case.cuts)
    outcome = Outcome("passed", outline=Outline(source, steps=(*further,), elements=len(source)))
    tell(outcome.outline)
    graphs, programs = [], []
    try:
        with _back_end(case.setup, graphs, programs) as options:
            plain, jitted = function_of(source), et.jit(function_of(source), **options)
            for call in calls:
                with contextlib.suppress(Unfit):
                    wanted = answer(plain, call)
                    with warnings.catch_warnings(record=True, action="always") as said:
                        _compare(jitted, parameters(plain), call, wanted)
                    outcome.counts["detours"] += any("plain Python" in str(x.message) for x in said)
                    outcome.calls += 1
                    outcome.counts["calls that raise"] += bool(wanted.error)
    except Mismatch as error:
        outcome.verdict, outcome.detail = "wrong", " ".join([str(error), *error.__notes__])
    except Exception as error:
        outcome.verdict = "refused" if _is_refusal(error) else type(error).__name__
        outcome.detail = "".join(traceback.format_exception(error, limit=-4))
        if _is_refusal(error):
            outcome.detail = re.sub(r"\w+\.py:\d+:? ?", "", str(error))
    if outcome.verdict == "passed" and not outcome.calls:
        outcome.verdict = "empty"
    ops = [t.op for t in graphs[-1].tensors] if graphs else []
    written = cutting.loops_in(source)
    outcome.counts["loops written"] = written
    outcome.counts["rolled"] = min(written, sum(isinstance(op, ir.Loop) for op in ops))
    outcome.counts["programs with none rolled"] = not outcome.counts["rolled"]
    outcome.counts["compiles"] = len(graphs)
    for program in programs:
        rules = program._compiled.report.uses if isinstance(program, et.Program) else program.rules
        outcome.rows |= {("rules", rule) for rule in rules}
    return outcome


@contextlib.contextmanager
def _back_end(setup, graphs, programs):
    """Gives the options of `jit`. It lists what is compiled."""
    as_user = setup.back_end in NATIVE and setup.noise is None
    is_traced = setup.back_end == TRACED
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        enter(any_size_strided() if as_user or is_traced else compiling(setup, may_fail=True))
        if as_user:
            enter(guarding(lambda: setup.variant != 0))
        if setup.prefer:
            enter(_lifting_by(setup.prefer))
        make = _Interpreted if is_traced else _jit.compile_traced

        def noting(traced, options):
            graphs.append(traced.graph)
            programs.append(make(traced, options))
            return programs[-1]

        with patch.object(_jit, "compile_traced", noting):
            yield {} if is_traced else options_of(setup)


@contextlib.contextmanager
def _lifting_by(rules):
    """Those of them that are rules on loops are used wherever they match, whatever they cost."""

    def forced(compiler, *args):
        options = copy.copy(compiler.options)
        options.force = tuple(rule.name for rule in compiler.rules().loops if rule.name in rules)
        forcing = compilation.compiler_for(options)
        forcing.watch = compiler.watch
        return rewrite(forcing, *args)

    rewrite, key = Compiler.rewrite_loops, compilation._key
    with (
        patch.object(Compiler, "rewrite_loops", forced),
        patch.object(compilation, "_key", lambda *args: cache.key(key(*args), *rules)),
    ):
        yield


def _is_refusal(error):
    in_compiler = any(
        f.f_code.co_name == "noting" for f, _ in traceback.walk_tb(error.__traceback__)
    )
    if isinstance(error, Unbounded):  # which only the compiler can tell
        return True
    return not in_compiler and (isinstance(error, Unsupported) or "Add .copy()" in str(error))


def _is_from_detour(error):
    frames = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(
        (a.co_name, b.co_filename) == ("call", "program.py") for a, b in itertools.pairwise(frames)
    )


def _compare(jitted, names, call, wanted):
    ours = call.arguments(names)
    if call.seed % 3:  # not always, as arrays that own their memory take a shorter way in
        dense = [x for x in ours if isinstance(x, np.ndarray) and x.base is None and x.flags.carray]
        copies = {id(x): fenced(x, call.seed % 3 == 1, writable=True) for x in dense}
        ours = [copies.get(id(x), x) for x in ours]
    try:
        try:
            results = jitted(*ours)
        except Exception as error:
            if not (wanted.error and _is_from_detour(error)):
                _require_same(names, ours, call.arguments(names), "after an error, ")
            if _is_refusal(error) or not isinstance(error, wanted.error or ()):
                raise
            return
        if wanted.error:
            raise Mismatch(f"it should raise {wanted.error.__name__}")
        _require_same(range(len(wanted.results)), results, wanted.results, "result ")
        _require_same(names, ours, wanted.arguments, "argument ")
        for name, x, y in zip(names, ours, wanted.arguments, strict=True):
            if getattr(y, "base", None) is not None and not equal(x.base, y.base):
                raise Mismatch(f"a gap in {name} was written to")
    except Exception as error:
        error.add_note(f"in {call}")
        raise


def _require_same(names, these, those, what):
    """A Python number may come back as NumPy's, as its type may depend on the path taken."""
    for name, got, wanted in zip(names, these, those, strict=True):
        if isinstance(wanted, np.ndarray | np.generic):
            types = [(type(x), getattr(x, "dtype", None), np.shape(x)) for x in (got, wanted)]
            if types[0] != types[1]:
                raise Mismatch(f"{what}{name} is {types[0]}, not {types[1]}")
        if not equal(got, wanted):
            raise Mismatch(f"{what}{name} is\n{got}, not\n{wanted}")
