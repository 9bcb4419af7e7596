"""The contract of `reorder`: the right side is as accurate as the left, and finite where that is.

Both run in NumPy in their own dtypes, beside the left in a wider one. The left may be right by
luck, so its error is also taken from runs with noise in each step. That would excuse the loss of an
exact cancellation, so where the left is right to its last bits, the right may not be grossly wrong.
That is luck too if the errors that its steps did make would show, had they other signs.
The wider run rounds too, and no difference counts that its own rounding could explain.

A guard here is a test that the compiled program makes as it runs, and not a rule's condition. The
right side has the guards that the compiler would give it, and does not count where one fails, as
the left would then be run. A guard against cancellation does not excuse a worse error bound.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from eggtile.claims.semantics import MOVES, SELECTIONS, Applied, Semantics, function_of, step
from eggtile.claims.values import Data, Sampler
from eggtile.extract.accuracy.guards import Guard, Guards, inspected
from eggtile.extract.accuracy.lineage import ADD, SUBTRACT, Lineage
from eggtile.extract.accuracy.proofs import MARGIN
from eggtile.extract.accuracy.violations import violated
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import FLOAT16, FLOAT64, DType, NDArray, carrier, finfo, kind
from eggtile.ir.forms import Form, Forms
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import FixedShape
from eggtile.ir.interpret import evaluate
from eggtile.ir.sized import all_fixed
from eggtile.ir.tensor import Tensor
from eggtile.process.forks import cached_property

_FACTOR = 16  # by which the right side's error may exceed the left's
_RUNS = 32  # with noise
_GROSS = 2**16  # ULP of the largest element, which is more than any guard lets through


class _NativeSemantics(Semantics):
    """As NumPy computes it. `values` keeps each tensor's."""

    def __init__(self, elementwise: bool) -> None:
        super().__init__(elementwise)
        self.values: Data = {}

    def apply(self, t: Tensor, args: list[NDArray], data: Data) -> Applied:
        self.values[t] = data[t] if t in data else step(t.op, t, args, t.dtype)
        return Applied(self.values[t])


class _WideSemantics(Semantics):
    """In the dtype `wide`, and unspecified where the contract makes its allowance. With `rng`,
    each step is off by about as much as its own dtype may make it."""

    def __init__(
        self, elementwise: bool, wide: DType, rng: np.random.Generator | None = None
    ) -> None:
        super().__init__(elementwise)
        self.wide, self.rng = wide, rng

    def apply(self, t: Tensor, args: list[NDArray], data: Data) -> Applied:
        if kind(t.dtype) != "f":
            return Applied(data[t] if t in data else step(t.op, t, args, t.dtype))
        if t.args:
            array = step(t.op, t, args, self.wide)
        else:
            array = data[t] if t in data else step(t.op, t, [], t.dtype)
            array = array.astype(FLOAT64).astype(self.wide)
        size = terms = np.abs(array)
        if function_of(t) == "add" and isinstance(t.op, ir.Reduce | ir.Scan | ir.Matmul):
            terms = step(t.op, t, [*map(np.abs, args)], self.wide)
        info, allowed = finfo(t.dtype), ~np.isfinite(array)
        if t.dtype != FLOAT16:  # which gets no allowance near the ends of its range
            for x in (size, terms):
                near = (x > float(info.max) / MARGIN) | (x < float(info.smallest_normal) * MARGIN)
                allowed = allowed | (near & (x > 0))
        rounds = t.args and not isinstance(t.op, MOVES) and function_of(t) not in SELECTIONS
        if self.rng and rounds:
            unit = size * float(info.eps) + terms * float(finfo(carrier(t.dtype)).eps)
            unit = unit / 2 + (terms > 0) * float(info.smallest_subnormal)
            array = array + unit * self.rng.standard_normal(array.shape)
        return Applied(np.asarray(array), unspecified=allowed)


class _ReshuffledSemantics(_WideSemantics):
    """Each step is off by a random multiple of the error that it made, in a run with `values`."""

    def __init__(self, wide: DType, values: Data, rng: np.random.Generator) -> None:
        super().__init__(False, wide)
        self.values, self.normal = values, rng.standard_normal

    def widened(self, t: Tensor) -> NDArray:
        x = self.values[t]
        return x.astype(FLOAT64).astype(self.wide) if kind(t.dtype) == "f" else x

    def apply(self, t: Tensor, args: list[NDArray], data: Data) -> Applied:
        applied = super().apply(t, args, data)
        if kind(t.dtype) != "f" or not t.args:
            return applied
        operands = [*map(self.widened, t.args)]
        self.strays(t, operands)
        error = self.widened(t) - step(t.op, t, operands, self.wide)
        return Applied(np.asarray(applied.array + error * self.normal(error.shape)))


class AccuracyTest:
    def __init__(self, left: Tensor, right: Tensor, shape: FixedShape | None, seed: int) -> None:
        """With `shape` the terms are elementwise, and every array has that in place of its own."""
        self.left, self.right, self.shape, self.seed = left, right, shape, seed
        self.elementwise = shape is not None
        self.terms = postorder([left], lambda t: t.args)
        every = postorder([left, right], lambda t: t.args)
        doubles = any(t.dtype == FLOAT64 for t in every)
        self.wide = np.dtype(np.longdouble) if doubles else FLOAT64
        calls = any(isinstance(t.op, ir.CustomCall) for t in every)
        floats = [t.dtype for t in self.terms if kind(t.dtype) == "f"]
        least_eps = min((float(finfo(dtype).eps) for dtype in floats), default=1)
        self.finer = float(np.finfo(self.wide).eps) / least_eps  # the wider run's share of noise
        # Some machines have nothing wider than float64, and a user's operation may not take it.
        self.judgeable = not doubles or (np.finfo(self.wide).nmant > 52 and not calls)

    @cached_property
    def guarded(self) -> tuple[list[Tensor], list[Guard]]:
        return _guards(self.terms, self.right)

    def datasets(self, sampler: Sampler, count: int) -> Iterator[Data]:
        for _ in range(count):
            data = sampler.awkward((self.left, self.right), self.shape)
            for t in self.terms:
                if t.op in (ADD, SUBTRACT) and kind(t.dtype) == "f" and sampler.rng.random() < 0.6:
                    self._cancel(t, data, sampler)
            if sampler.rng.random() < 0.25:
                self._difference(data, sampler)
            yield data

    def _difference(self, data: Data, sampler: Sampler) -> None:
        """Change the arrays of a product, so that it cancels with no rounding at all."""
        for t in self.terms:
            if isinstance(t.op, ir.Matmul) and kind(t.dtype) == "f" and {*t.args} <= data.keys():
                left, right = t.args
                if sampler.rng.integers(2):
                    weights, contracted, field = right, -2, left
                else:
                    weights, contracted, field = left, -1, right
                data[weights] = sampler.differences(all_fixed(weights.shape), contracted, t.dtype)
                data[field] = sampler.field(all_fixed(field.shape), t.dtype)
                return

    def _cancel(self, t: Tensor, data: Data, sampler: Sampler) -> None:
        """Change an array of this sum, so that little is left of it."""
        for leaf, other in (t.args, t.args[::-1]):
            if leaf in data and (self.elementwise or leaf.shape == t.shape):
                value = _NativeSemantics(self.elementwise)(other, data).array.astype(FLOAT64)
                near = sampler.near(np.broadcast_to(value, data[leaf].shape), t.dtype)
                near = (-near if t.op == ADD else near).astype(t.dtype)
                if np.isfinite(near).all():
                    data[leaf] = np.asarray(near)
                return

    def worse(self, data: Data) -> tuple[NDArray, NDArray, NDArray]:
        """Where the right side breaks the contract, and the two sides' values."""
        native = _NativeSemantics(self.elementwise)
        left, right = native(self.left, data), native(self.right, data, trusting=False)
        truth = _WideSemantics(self.elementwise, self.wide)(self.left, data)

        def error(x: NDArray) -> NDArray:
            x = x if x.dtype == self.wide else x.astype(FLOAT64)
            return np.asarray(np.where(np.isfinite(x), np.abs(x - truth.array), np.inf))

        right_error, left_error = error(right.array), error(left.array)
        roomy = np.abs(truth.array) < float(finfo(self.left.dtype).max) * 0.9  # for rounding up
        wrong = (
            ~(truth.unspecified | left.unspecified) & roomy & (right_error > _FACTOR * left_error)
        )
        _, guards = self.guarded
        of_range = [guard for guard in guards if isinstance(guard, tuple)]
        if wrong.any() and self._falls_back(of_range, native.values):
            wrong = np.zeros_like(wrong)
        ulp = np.abs(truth.array).max(initial=0) * float(finfo(self.left.dtype).eps)
        exact = not self.elementwise and 0 < ulp < np.inf and (left_error <= ulp).all()
        gross = wrong & exact & (right_error > _GROSS * ulp)
        if gross.any() and self._falls_back(guards, native.values):
            gross = np.zeros_like(gross)
        rng = np.random.default_rng(self.seed)
        for _ in range(_RUNS):
            if wrong.any() or gross.any():
                noisy = _WideSemantics(self.elementwise, self.wide, rng)(self.left, data).array
                wrong = wrong & (right_error > _FACTOR * error(noisy))
                gross = gross & (right_error > _FACTOR * error(noisy) * self.finer)
            if gross.any():
                luck = _ReshuffledSemantics(self.wide, native.values, rng)(self.left, data).array
                gross = gross & (right_error > _FACTOR * error(luck))
        return np.asarray(wrong | gross), left.array, right.array

    def _falls_back(self, guards: Sequence[Guard], values: Data) -> bool:
        """Whether one of these guards fails on these values, so that the left side would run."""

        def value(t: Tensor) -> NDArray:
            return values[t] if t in values else value(t.args[0])  # a broadcast, left out

        classes, _ = self.guarded
        arrays = {c: value(classes[c]) for guard in guards for c in inspected(guard)}
        inputs = {c: build.input_(str(c), x.shape, x.dtype) for c, x in arrays.items()}
        tests = [violated(guard, inputs) for guard in guards]
        return any(evaluate(tests, {str(c): x for c, x in arrays.items()}))


def _guards(written: list[Tensor], right: Tensor) -> tuple[list[Tensor], list[Guard]]:
    """In the e-graph of the two sides: each class's tensor in the right, and that side's guards."""
    terms = postorder([right], lambda t: t.args)
    if right in written or written[-1] in terms:
        return [], []
    tensors = [*dict.fromkeys([*written, *terms[:-1]])]
    number = {t: c for c, t in enumerate(tensors)} | {right: len(written) - 1}
    forms = {t: Form(t, tuple(number[a] for a in t.args), t in written, ()) for t in number}
    classes = [(forms[t],) if t is not written[-1] else (forms[t], forms[right]) for t in tensors]
    constant: set[int] = set()
    for t in tensors:
        if not isinstance(t.op, ir.Input) and constant.issuperset(forms[t].operands):
            constant.add(number[t])
    guards = Guards(Lineage(Forms(tuple(classes), (number[right],), (), "reorder")), constant)
    tensors[number[right]] = right
    return tensors, guards.needed([(number[t], forms[t]) for t in terms], [number[right]])
