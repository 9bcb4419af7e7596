"""What each term means, in NumPy. It folds constants, and is the oracle in tests."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from eggtile.ir import control, dims
from eggtile.ir import tensor as ir
from eggtile.ir.calling import Callers, expected, new_visit, read_only
from eggtile.ir.dims import INT64_RANGE
from eggtile.ir.dtypes import NDArray, carrier, from_bits, kind
from eggtile.ir.graph import postorder, resized
from eggtile.ir.indexmap import IndexMap
from eggtile.ir.ops import FUNCTIONS, identity
from eggtile.ir.signature import PASSED
from eggtile.ir.sized import all_fixed, dim_of, fixed
from eggtile.ir.tensor import Tensor


def evaluate(roots: Sequence[Tensor], inputs: Mapping[str, NDArray]) -> list[NDArray]:
    """The roots' values, which may share memory with each other, inputs and constants."""
    order = postorder(roots, lambda t: t.args)
    if any(isinstance(t.op, ir.Scope) for t in order):
        with np.errstate(all="ignore"):
            return _Run(order, inputs).values(roots)
    readers = Counter([*roots, *(a for t in order for a in t.args)])
    values: dict[Tensor, NDArray] = {}
    with np.errstate(all="ignore"):
        for t in order:
            value = _apply(t, [values[a] for a in t.args], inputs)
            values[t] = np.asarray(value).astype(t.dtype, copy=False)
            for a in t.args:
                readers[a] -= 1
                if not readers[a]:
                    del values[a]
    return [values[t] for t in roots]


class _Ended(Exception):
    """A check has failed. The arguments are its number and its witness."""


class _Run:
    """A program with control. A tensor is computed when it is first needed, and forgotten as a loop
    that it depends on begins a trip. After a failed check the results are zeros."""

    def __init__(self, tensors: Sequence[Tensor], inputs: Mapping[str, NDArray]) -> None:
        self.inputs, self.flow = inputs, control.Flow(tensors)
        self.known: dict[Tensor, Any] = {}  # that of an owner of results is the list of them
        self.sizes: dict[str, int] = {}
        self.verdicts: dict[int, int] = {}
        self.callers = Callers(tensors)
        self.visit = new_visit()
        self.within: dict[str, list[Tensor]] = defaultdict(list)  # each loop's dependents
        for t in tensors:
            for loop in self.flow.loops[t]:
                self.within[loop].append(t)

    def values(self, roots: Sequence[Tensor]) -> list[Any]:
        for t in postorder(roots, self.awaited):
            if t not in self.known:
                self.known[t] = self.compute(t)
        return [self.known[t] for t in roots]

    def awaited(self, t: Tensor) -> Sequence[Tensor]:
        if t in self.known or isinstance(t.op, ir.Scope):
            return ()
        if isinstance(t.op, ir.Result) and isinstance(t.args[0].op, ir.Scope):
            return ()  # its names are bound as the program runs
        return [a for a in self.flow.needs(t) if not isinstance(a.op, ir.Scope | ir.Carried)]

    def scope(self, t: Tensor) -> list[Any]:
        results, statements = control.scope_parts(t)
        for statement in statements:
            self.values([statement])
        return self.values(results)

    def compute(self, t: Tensor) -> Any:
        known = self.known
        match t.op:
            case ir.Loop():
                return self.loop(control.loop_parts(t))
            case ir.If():
                return self.scope(t.args[1 if known[t.args[0]] else 2])
            case ir.Require(check):
                if known[t.args[0]] != PASSED:
                    raise _Ended(check, int(known[t.args[0]]))
                return None
            case ir.Library(_, declared, _, number):
                shapes = [[dims.evaluate(n, self.sizes) for n in expected(s)] for s in declared]
                enabled, *operands = (read_only(np.asarray(known[a])) for a in t.args)
                caller = self.callers[number]
                return caller(operands, shapes, self.visit) if enabled else caller.skipped(shapes)
            case ir.Bind(name):
                self.sizes[name] = size = int(known[t.args[0]])
                assert size >= 0, f"{name} is {size}"
                return None
            case ir.Result(number):
                results = self.results(t.args[0])
                if results:
                    return results[number]
                sizes = defaultdict(int, self.sizes)
                return np.zeros([dims.evaluate(dim_of(n), sizes) for n in t.shape], t.dtype)
            case ir.Verdict(check):
                self.results(t.args[0])
                return np.array(self.verdicts.get(check, PASSED))
        return self.applied(t)

    def applied(self, t: Tensor) -> NDArray:
        args = [self.known[a] for a in t.args]
        if isinstance(t.op, ir.Cast) and isinstance(t.args[0].op, ir.Size):
            t = replace(t, args=(resized(t.args[0], lambda n: dims.evaluate(n, self.sizes)),))
        if t.varies:
            t = resized(t, lambda n: dims.evaluate(n, self.sizes))
        if 0 in t.shape:
            return np.zeros(all_fixed(t.shape), t.dtype)
        if isinstance(t.op, ir.Reduce) and not args[0].size:
            return np.full(all_fixed(t.shape), identity(t.op.function, t.dtype))
        assert not isinstance(t.op, ir.View) or t.op.map.fits(args[0].shape), t.line
        return np.asarray(_apply(t, args, self.inputs)).astype(t.dtype, copy=False)

    def results(self, owner: Tensor) -> Any:
        if owner not in self.known:  # it is the program's scope
            try:
                self.known[owner] = self.scope(owner)
            except _Ended as ended:
                self.verdicts, self.known[owner] = dict([ended.args]), None
        return self.known[owner]

    def loop(self, loop: control.LoopParts) -> list[Any]:
        proceed, *values = (self.known[t] for t in (loop.start, *loop.firsts))
        trips = None if loop.trips is None else dims.evaluate(dim_of(loop.trips), self.sizes)
        for self.sizes[loop.counter] in itertools.count() if trips is None else range(trips):
            if not proceed:
                break
            for t in self.within[loop.counter]:
                self.known.pop(t, None)
            self.known.update(zip(loop.carried, values, strict=True))
            proceed, *values = self.scope(loop.body)
        return values


def _apply(t: Tensor, args: list[NDArray], inputs: Mapping[str, NDArray]) -> object:
    def wide(x: NDArray) -> NDArray:
        return x.astype(carrier(x.dtype), copy=False)

    match t.op:
        case ir.Input(name):
            return inputs[name]
        case ir.Constant(value):
            return value
        case ir.Weight(recipe):
            return evaluate([recipe], inputs)[0]
        case ir.Scalar(bits):
            return from_bits(bits, t.dtype)
        case ir.Iota():
            return np.arange(fixed(t.size))
        case ir.Size(extent):
            return max(INT64_RANGE[0], min(fixed(extent), INT64_RANGE[1]))
        case ir.Cast() if isinstance(size := t.args[0].op, ir.Size) and kind(t.dtype) == "f":
            return float(fixed(size.extent))
        case ir.Blank():
            return np.zeros(all_fixed(t.shape), t.dtype)
        case ir.Map(function):
            return FUNCTIONS[function].numpy(*map(wide, args))
        case ir.Cast():
            return args[0]
        case ir.Reduce(function, axes):
            ufunc = getattr(np, function)
            return ufunc.reduce(args[0], axes, dtype=carrier(t.dtype), keepdims=True)
        case ir.Scan(function, axis):
            return getattr(np, function).accumulate(args[0], axis, dtype=t.dtype)
        case ir.Matmul():
            return np.matmul(*(x.astype(carrier(t.dtype), copy=False) for x in args))
        case ir.View(index_map):
            return _view(args[0], index_map)
        case ir.Reshape():
            return args[0].reshape(all_fixed(t.shape))
        case ir.Update(starts, steps):
            result = args[0].copy()
            spans = zip(starts, steps, args[1].shape, strict=True)
            result[tuple(slice(lo, lo + step * n, step) for lo, step, n in spans)] = args[1]
            return result
        case ir.Gather(axis):
            return np.take(args[0], args[1], axis)
        case ir.Scatter(function, axis):
            result, (_, indices, values) = args[0].copy(), args
            flat = values.reshape(*result.shape[:axis], indices.size, *result.shape[axis + 1 :])
            scatter(function, result, (*[slice(None)] * axis, indices.ravel()), flat)
            return result
        case ir.CustomCall(operation, result):
            return operation._evaluate(*args)[result]
    raise AssertionError(f"{t.op} stands outside a scope")


def scatter(function: str, x: NDArray, index: Any, values: NDArray) -> None:
    """Combine `x[index]` with `values`, in place and in order."""
    if function == "replace":
        x[index] = values
    else:
        getattr(np, function).at(x, index, values)


def _view(x: NDArray, map: IndexMap) -> NDArray:
    bits = x.view(f"V{x.itemsize}")  # as_strided does not know bfloat16
    corner: Any = (*(slice(offset, None) for offset in map.offsets), ...)
    first = bits[corner]
    strides = [
        sum(fixed(row[b]) * stride for row, stride in zip(map.steps, x.strides, strict=True))
        for b in range(len(map.shape))
    ]
    return as_strided(first, all_fixed(map.shape), strides, writeable=False).view(x.dtype)
