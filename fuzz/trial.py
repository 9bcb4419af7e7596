"""Trying one case: draw its program, compile it, call it, and compare."""

import errno
import os
import traceback
import warnings
from importlib import import_module

import numpy as np

from eggtile.errors import OutOfMemory
from fuzz import coverage
from fuzz.backends import Subject, compiling, options_of
from fuzz.cases import AS_SOURCE
from fuzz.loops import trial as loops
from fuzz.outcomes import Outcome, Outline
from fuzz.programs.values import Mismatch, Rejected

GENERATORS = {
    "jit": "numpy.generator.Functions",
    "complex": "numpy.complexes.Complexes",
    "expression": "numpy.generator.Expressions",
    "accuracy": "accuracy.generator.IllConditioned",
    "onnx": "onnx.generator.Graphs",
    "torch": "torch.generator.Functions",
}
_OTHER_SIZES = 5  # at which a program with named dimensions is called


def trial(case, tell=lambda outline: None):
    """`tell` is given the outline before any compiled code runs."""
    start = _cpu_seconds()
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outcome = (loops.trial if case.front_end in AS_SOURCE else _of_steps)(case, tell)
    outcome.seconds = _cpu_seconds() - start
    return outcome


def _of_steps(case, tell):
    package, module, name = GENERATORS[case.front_end].split(".")
    kind = getattr(import_module(f"fuzz.{package}.{module}"), name)
    outcome, subjects = Outcome("passed"), []
    try:
        generator = kind(case.seed, **case.drawing)
        generator.smaller = dict(case.smaller)
        program = generator.program(case.attempts).pruned(case.results, case.cuts)
        tell(outline := _outline(generator, program))
        outcome.outline = outline
        with (
            coverage.recording(package) as outcome.rows,
            compiling(case.setup, *generator.COMPILERS) as subjects,
        ):
            _compare(generator, program, case.setup)
    except Rejected:
        outcome.verdict = "empty"
    except Mismatch as error:
        outcome.verdict, outcome.detail = (
            "wrong",
            " ".join([str(error), *error.__notes__]),
        )
    except Exception as error:
        refused = _is_waste(error, case.setup) or _is_refusal(error, kind)
        outcome.verdict = "refused" if refused else type(error).__name__
        outcome.detail = "".join(traceback.format_exception(error, limit=0 if refused else -4))
    outcome.calls = sum(subject.calls for subject in subjects)
    outcome.rows |= {("rules", rule) for subject in subjects for rule in subject.rules}
    if outcome.verdict == "passed" and not outcome.calls:
        outcome.verdict = "empty"
    return outcome


def _cpu_seconds():
    return sum(os.times()[:4])


def _outline(generator, program):
    values = [*program.inputs, *program.constants, *(step.value for step in program.steps)]
    return Outline(
        str(program),
        (*generator.attempts,),
        (*sorted(generator.drawn, reverse=True),),
        tuple(step.value.name for step in program.steps),
        tuple(value.name for value in program.results),
        sum(value.size for value in values),
    )


def _compare(generator, program, setup):
    call = generator.compiled(program, options_of(setup))
    for sizes, sized in _at_several_sizes(generator, program):
        try:
            for value, got in call(sized):
                value.check(got, signed_zeros=generator.SIGNED_ZEROS and setup.math != "fast")
        except Exception as error:
            if sized is program or not _is_refusal(error, generator):
                error.add_note(f"at {sizes}" if sizes else "")
                raise


def _is_refusal(error, generator):
    frames = traceback.walk_tb(error.__traceback__)
    in_compiler = any(frame.f_code is Subject.compile.__code__ for frame, _ in frames)
    return isinstance(error, generator.REFUSALS) and not in_compiler


def _is_waste(error, setup):
    """A schedule that is drawn at random, or without some rules, may need absurd scratch."""
    lacks = isinstance(error, OutOfMemory) or getattr(error, "errno", None) == errno.ENOMEM
    return lacks and (setup.noise is not None or bool(setup.disable))


def _at_several_sizes(generator, program):
    yield generator.sizes, program
    for number in range(_OTHER_SIZES if generator.sizes else 0):
        generator.reseed(1000 + number)
        sizes = {name: generator.one(*generator.SIZES) for name in generator.sizes}
        try:
            sized = generator.at(program, sizes)
        except Rejected:
            continue
        yield sizes, sized
