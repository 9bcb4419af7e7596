"""NumPy as the reference, and the calls that compile its programs.

fn, args = random_program(seed)
assert_matches(eggtile.jit(fn)(*args), fn)
"""

import warnings
from dataclasses import replace

import numpy as np
import scipy.integrate
import scipy.special
import scipy.stats
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cdist

import eggtile as et
from fuzz.numpy import patterns, steps, table
from fuzz.programs.generator import Generator
from fuzz.programs.values import Rejected

SCOPE = {"np": np, "erf": et.erf, "windows": sliding_window_view}
SCOPE |= {"scipy": scipy, "special": scipy.special, "norm": scipy.stats.norm, "cdist": cdist}


def _spelt(shape):
    return tuple(n if isinstance(n, int) else str(n) for n in shape)


class Functions(Generator):
    """Programs for `jit`."""

    draws = steps.DRAWS | patterns.DRAWS | table.DRAWS

    def __init__(self, seed, *, products=False, **options):
        """With `products`, it is mostly those, of matrices that fill some tiles."""
        super().__init__(seed, **options)
        self.products = products
        if products:
            self.draws, self.count, self.largest = patterns.PRODUCTS, min(self.count, 3), 130

    def extent(self):
        n = super().extent()
        return 8 * n if self.products and 1 < n < 8 and self.flag() else n

    def first_shape(self):
        if not self.products:
            return super().first_shape()
        return self.fitted([*self.one((), (), (2,)), self.extent(), self.extent()])

    def reference(self, line, name, operands):
        code = compile(line, "step.py", "exec")

        def run(arrays):
            scope = SCOPE | {x.name: array for x, array in zip(operands, arrays, strict=True)}
            try:
                exec(code, scope)
            except (TypeError, ValueError, LookupError, ArithmeticError, MemoryError):
                raise Rejected from None
            return scope[name]

        return run

    def declare(self, step):
        return self.traced_shape(step) if self.sizes else None

    def traced_shape(self, step):
        """A step that expressions refuse is rejected."""
        scope = SCOPE | {x.name: self.operand(x) for x in step.reads}
        try:
            exec(step.line, scope)
        except et.Error:
            raise Rejected from None
        return getattr(scope[step.value.name], "_shape", step.value.shape)

    def operand(self, x):
        if x in self.constants:
            return x.array
        return et.tensor(x.name, _spelt(x.declared or x.shape), x.dtype)

    def jitted(self, program, options):
        varying = {x.name: _spelt(x.declared) for x in program.inputs if self.sizes}
        dims = {k: [n if isinstance(n, str) else None for n in s] for k, s in varying.items()}
        return et.jit(program.function(SCOPE), dims=dims or None, **options)

    def compiled(self, program, options):
        """A function from the program, at any sizes, to pairs of a Value and what came for it."""
        program, written = _writing_to_arguments(program)
        fn = self.jitted(program, options)

        def call(program):
            args = {x.name: x.copy("K") if x.name in written else x.array for x in program.inputs}
            yield from zip(program.results, fn(*args.values()), strict=True)
            values = {step.value.name: step.value for step in program.steps}
            yield from ((values[v], args[x]) for x, v in written.items())

        return call


class Expressions(Functions):
    """Programs for `optimize`."""

    def declare(self, step):
        return self.traced_shape(step)

    def compiled(self, program, options):
        results = program.function(SCOPE)(*map(self.operand, program.inputs))
        return called(et.optimize(results, **options))


def called(compiled):
    """As `Functions.compiled`, for what `optimize` gives."""

    def call(program):
        got = compiled({x.name: x.array for x in program.inputs if x.name in compiled.inputs})
        return zip(program.results, got.values() if isinstance(got, dict) else got, strict=True)

    return call


def _writing_to_arguments(program):
    """Where an argument's only reader writes to a copy, it writes to the argument instead. And at
    the end, one that is not yet written is assigned the last value that has its type.

    With that program comes the name of the value that each such argument is left with.
    """
    written, changed = {}, []
    for step in program.steps:
        x, line = step.reads[0], step.line
        copy = steps.COPY.format(x, r=step.value)
        alone = sum(other.line.count(x.name) for other in program.steps) == 1
        if line.startswith(copy) and x in program.inputs and alone and x.ndim:
            written[x.name] = step.value.name
            line = line.replace(".copy()", "", 1)
        changed.append(replace(step, line=line))
    pairs = ((x, step.value) for step in reversed(changed) for x in program.inputs if x.ndim)
    for x, value in pairs:
        types = [(v.dtype, v.shape, v.declared or v.shape) for v in (x, value)]
        if x.name not in written and types[0] == types[1]:
            copies = "".join(f"; {v} = {v}.copy()" for v in program.results)
            changed[-1] = replace(
                changed[-1], line=f"{changed[-1].line}{copies}; {x}[...] = {value}"
            )
            written[x.name] = value.name
            break
    return replace(program, steps=(*changed,)), written


def random_program(seed, **options):
    """A function that returns a tuple and writes to no argument, and its arguments."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = Functions(seed, **options).program()
    fn = program.function(SCOPE)
    fn.drawn = program
    return fn, [x.array for x in program.inputs]


def assert_matches(got, fn):
    """`got` holds the results of `fn`, a random program, for the arguments that came with it."""
    try:
        fn.drawn.check(got)
    except AssertionError as error:
        error.add_note(str(fn.drawn))
        raise
