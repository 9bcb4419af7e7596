"""One module run twice, plainly and under `jit`, with all its state compared after every step.

compare("w = np.ones(3)\\n@jit\\ndef f(x): return x * w", ["f(X)", "w[0] = 5", "f(X)"])
"""

import collections
import contextlib
import copy
import functools
import io
import random
import types
import warnings
from importlib import import_module
from unittest.mock import patch

import numpy as np

import eggtile as et
from eggtile.frontends.constants import is_constant
from eggtile.frontends.numpy.library import Step
from eggtile.ir.signature import Check
from tests.frontends.numpy import resized
from tests.programs import interpret

PRELUDE = """\
import collections, contextlib, copy, dataclasses, enum, functools, itertools, math, random, types
import numpy as np
X = np.array([1.0, -2.0, 3.0])
"""
_SAME = (types.ModuleType, np.ufunc, types.BuiltinFunctionType)


class Interpreted:
    """Stands in for a `Program`."""

    _runner = None

    def __init__(self, traced):
        self._launcher = self
        self.traced = traced

    def attempt(self, *inputs):
        return NotImplemented

    def run(self, *inputs):
        graph = self.traced.graph
        if not graph.dimensions:
            return interpret(self.traced, inputs)
        found = resized.run(
            self.traced, {t.op.name: x for t, x in zip(graph.inputs, inputs, strict=True)}
        )
        if not isinstance(found, list):
            assert isinstance(found, Check), f"it ran without its requirement: {found}"
            raise (IndexError if found.kind == "index" else ValueError)(found.before)
        return [x.copy() for x in found]


@contextlib.contextmanager
def counting(native=False):
    """Gives the numbers of traces and compiles. Unless `native`, programs are interpreted."""
    jit, counts = import_module("eggtile.jit"), collections.Counter()
    compile_traced, trace_call = jit.compile_traced, jit.trace_call

    def compiling(traced, options):
        counts["compiles"] += 1
        return compile_traced(traced, options) if native else Interpreted(traced)

    def tracing(call):
        counts["traces"] += 1
        return trace_call(call)

    with patch.multiple(jit, compile_traced=compiling, trace_call=tracing):
        yield counts


class State:
    """All that a scope reaches: its shape as text, and its numbers and arrays beside that."""

    def __init__(self, scope):
        self.text, self.numbers, self.arrays, self._seen = [], [], [], {}
        for name, value in scope.items():
            if not name.startswith("__") and name != "jit":
                self._add(name, value)

    def _add(self, path, value):
        kind = type(value)
        if hasattr(kind, "program") or kind in (
            Step,
            types.FunctionType,
            types.MethodType,
            functools.partial,
        ):
            function = getattr(value, "_fn", value)
            for name, cell in zip(
                function.__code__.co_freevars if hasattr(function, "__code__") else (),
                getattr(function, "__closure__", None) or (),
                strict=True,
            ):
                if name != "__class__" and id(cell) not in self._seen:
                    self._seen[id(cell)] = path, cell
                    with contextlib.suppress(ValueError):
                        self._add(f"{path}.{name}", cell.cell_contents)
            return
        self.text.append(f"{path}: {kind.__name__}")
        assert not kind.__module__.startswith("eggtile"), f"{path} is a placeholder"
        if isinstance(value, float | complex | np.floating):
            self.numbers.append((path, value))
        elif isinstance(value, int | str | bytes | np.generic | types.NoneType):
            self.text.append("an id" if kind is int and value > 2**40 else repr(value))
        elif id(value) in self._seen and kind is not tuple:
            self.text.append(f"is {self._seen[id(value)][0]}")
        elif not isinstance(value, _SAME):
            self._seen[id(value)] = path, value
            for key, item in self._parts(path, value):
                self._add(f"{path}.{key}", item)

    def _parts(self, path, value):
        if isinstance(value, np.ndarray):
            shared = [name for name, other in self.arrays if np.shares_memory(value, other)]
            self.text.append(f"{value.dtype}{value.shape} {value.flags.writeable} on {shared}")
            self.arrays.append((path, value))
            self.numbers.append((path, value.copy()))
        elif isinstance(value, np.random.RandomState | random.Random):
            self.text.append(str((getattr(value, "get_state", None) or value.getstate)()))
        elif isinstance(value, np.random.Generator):
            self.text.append(str(value.bit_generator.state))
        elif isinstance(value, dict):
            for i, (key, item) in enumerate(dict.items(value)):
                yield from [(f"key{i}", key), (i, item)]
        elif isinstance(value, set):
            yield from enumerate(sorted(value))
        elif isinstance(value, list | tuple | collections.deque):
            yield from enumerate(value)
        own = value if isinstance(value, type) else type(value)
        if own.__module__ in ("user", "types", "argparse"):
            names = [*getattr(value, "__dict__", ()), *vars(type(value)).get("__slots__", ())]
            for name in names:
                with contextlib.suppress(AttributeError):
                    if not name.startswith("__") and name != "_abc_impl":
                        yield name, vars(value)[name] if own is value else getattr(value, name)

    def require_equal(self, other, when):
        for ours, theirs in zip(self.text, other.text, strict=False):
            assert ours == theirs, f"{when}: {ours}, and plainly {theirs}"
        assert len(self.text) == len(other.text), when
        for (path, ours), (_, theirs) in zip(self.numbers, other.numbers, strict=True):
            if np.asarray(ours).dtype.kind in "fc":
                np.testing.assert_allclose(ours, theirs, 1e-5, 1e-9, err_msg=f"{when}: {path}")
            else:
                np.testing.assert_array_equal(ours, theirs, f"{when}: {path}")


def scope_of(source, jit):
    scope = {"__name__": "user", "jit": jit, "constant": et.constant}
    exec(PRELUDE, scope)
    exec(compile(source, "user.py", "exec"), scope)
    return scope


def _step(scope, step):
    """What it prints and what it raises. The value of an expression is kept in the scope."""
    try:
        code = compile(f"result = {step}" if "=" not in step else step, "steps.py", "exec")
    except SyntaxError:
        code = compile(step, "steps.py", "exec")
    with contextlib.redirect_stdout(io.StringIO()) as printed, np.errstate(all="ignore"):
        try:
            exec(code, scope)
        except Exception as error:
            return printed.getvalue(), error
    return printed.getvalue(), None


def compare(source, steps, native=False, may_refuse=False):
    """Gives `counting`'s counts. A step that fails under `jit` must change nothing, and ends it."""
    plain = scope_of(source, lambda fn=None, **options: fn or (lambda fn: fn))
    with counting(native) as counts:
        jitted = scope_of(source, et.jit)
        for number, step in enumerate(steps):
            when, before = f"step {number}, {step}", State(jitted)
            (wanted, expected), (printed, error) = _step(plain, step), _step(jitted, step)
            if error:
                refused = (may_refuse or expected) and isinstance(error, et.Error)
                if not refused and type(error) is not type(expected):
                    raise error
                State(jitted).require_equal(before, when)
                counts["refusals"] += 1
                break
            assert not expected, f"{when}: plainly it raises {expected!r}"
            assert printed == wanted, when
            State(jitted).require_equal(State(plain), when)
    return counts


def compare_through_errors(source, steps, native=False):
    """`compare`, for functions that raise at some calls. Each must raise what the plain one does,
    or else what a function that has never been called does, and the steps then go on."""
    plain = scope_of(source, lambda fn=None, **options: fn or (lambda fn: fn))
    with counting(native) as counts, warnings.catch_warnings(action="ignore"):
        jitted = scope_of(source, et.jit)
        for number, step in enumerate(steps):
            when, before, saved = f"step {number}, {step}", State(jitted), _data(plain)
            (wanted, expected), (printed, error) = _step(plain, step), _step(jitted, step)
            if not error:
                assert not expected, f"{when}: plainly it raises {expected!r}"
                assert printed == wanted, when
                State(jitted).require_equal(State(plain), when)
                continue
            State(jitted).require_equal(before, when)
            if not (expected and isinstance(error, type(expected))):
                fresh = scope_of(source, et.jit)
                fresh.update(copy.deepcopy(saved))
                if type(_step(fresh, step)[1]) is not type(error):
                    raise error
                counts["refusals"] += 1
            # The plain function may have got half way. Both start again from the same copy.
            plain.update(saved)
            jitted.update(copy.deepcopy(saved))
    return counts


def _data(scope):
    """A copy of the variables that calls may change."""
    kinds = np.ndarray | types.SimpleNamespace | tuple
    return copy.deepcopy(
        {name: x for name, x in scope.items() if isinstance(x, kinds) and not is_constant(x)}
    )
