"""Programs for `jit`, run on complex data wherever they were drawn for floats.

A step that NumPy then refuses, or that drops an imaginary part, is left out with all that reads it.
The bound on a result comes from running the program again on slightly different data.
"""

import warnings
from dataclasses import replace

import numpy as np

from eggtile.ir.calling import as_floats
from eggtile.ir.dtypes import FLOAT32, FLOAT64, complex_of
from fuzz.numpy.generator import SCOPE, Functions
from fuzz.programs.values import Value, distance, require

_TRIES = 3  # with other data, which is so many ULP away:
_SHAKE = 8
_WORST = 0.003  # of a result's largest element, past which its bound says nothing


class Complexes(Functions):
    DTYPES = ("float32", "float64", "float64", "int32", "bool")
    SIGNED_ZEROS = False

    def compiled(self, program, options):
        steps = _runs(program, _data(program))[1]
        require(steps)
        program = replace(program, steps=(*steps,), results=tuple(s.value for s in steps[-3:]))
        data = _data(program)
        constants = tuple(Value(c.name, data[c.name]) for c in program.constants)
        fn = self.jitted(replace(program, constants=constants), options)

        def call(sized):
            data = _data(replace(sized, constants=program.constants))
            runs = [_runs(program, _shaken(data, n)) for n in range(_TRIES + 1)]
            if any(len(kept) < len(steps) for _, kept in runs):
                return
            results = fn(*(data[x.name] for x in sized.inputs))
            for result, got in zip(program.results, results, strict=True):
                if value := _bounded(result.name, [scope[result.name] for scope, _ in runs]):
                    yield value, as_floats(np.asarray(got))

        return call


def _data(program):
    """Each keeps its layout."""
    data = {}
    for x in (*program.inputs, *program.constants):
        data[x.name] = array = x.array
        if x.dtype in (FLOAT32, FLOAT64):
            imaginary = np.roll(np.ravel(array), 1).reshape(x.shape) / 2 + 0.25
            data[x.name] = (array + 1j * imaginary).astype(complex_of(x.dtype), order="K")
    return data


def _shaken(data, seed):
    rng, shaken = np.random.default_rng(seed), dict(data)
    for name, z in data.items():
        if seed and z.dtype.kind == "c":
            noise = rng.uniform(-1, 1, (2, *z.shape)) * _SHAKE * np.finfo(z.dtype).eps
            shaken[name] = (z + z * (noise[0] + 1j * noise[1])).astype(z.dtype)
    return shaken


def _runs(program, data):
    """All the values by name, and the steps that gave one."""
    scope, kept = SCOPE | data, []
    for step in program.steps:
        try:
            with warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning):
                exec(step.line, scope)
            kept.append(step)
        except Exception:
            scope.pop(step.value.name, None)
    return scope, kept


def _bounded(name, results):
    """None if they are too far apart to judge by."""
    want, *others = (as_floats(np.asarray(x)) for x in results)
    if any(x.shape != want.shape for x in others) or not np.isfinite(want).all():
        return None
    spread = max(distance(x, want).max(initial=0) for x in others)
    if want.dtype.kind != "f":
        return None if spread else Value(name, want)
    size = float(abs(want).max(initial=0))
    error = 4 * spread + 32 * float(np.finfo(want.dtype).eps) * size
    return Value(name, want, np.full(want.shape, error)) if error <= _WORST * size else None
