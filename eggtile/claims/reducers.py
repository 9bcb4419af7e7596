"""Whether a reducer, taken a block at a time, gives what is written, as a class of rules asks.

`refutation` takes a `Reducer` and gives a counterexample in words, if it finds one. Its blocks are
short, so that one can be read. A move that leaves a count of `x == max x` as it is has this one:

    x = [0.0] and then [1.0]: one pass over both gives 1, the two merged 2

`fast` must hold over the reals, on ordinary values and on each of the `bands` of its numbers.
`reorder` must also keep the accuracy and the range of what is written, and carry a NaN. `exact`
must keep every bit, but for the order of a sum. Each class has the data of the laxer ones too.
"""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from eggtile.claims.streams import Reducer, Unoffered, carries, function_of
from eggtile.claims.values import SPECIAL, Data, Sampler, Style, bands
from eggtile.claims.wording import array, false_rule, number
from eggtile.errors import located
from eggtile.extract.accuracy.proofs import MARGIN
from eggtile.extract.schedule import Plan
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import FLOAT16, NDArray, finfo, kind
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.offers import Space
from eggtile.ir.ranges import Ranges
from eggtile.ir.tensor import Tensor

# The lengths of the blocks in each part of a stream.
_STREAMS = (((1,), (1,)), ((1, 1),), ((2,), (1,)), ((1, 2),), ((3,), (4,)), ((2, 3, 2),))
_ROWS = 128  # of each style of values
_ORDINARY = ("small", "zeros", "normal", "positive")
_OFFSET, _WITH_NANS = "offset", "with NaNs"  # two more styles
_SUSPECTS = 32  # rows of a trial that are taken again in float64
_RUNS = 16  # of the written form, with a rounding's worth of noise in each step
_SPREADS = 16  # times the widest of their errors, that a reducer may err by
_SHARE = 0.4  # of a float's digits, that must agree under `fast`
_UNROUNDED = ("maximum", "minimum", "where", "absolute", "negative")


def require_true_reducers(
    plan: Plan, space: Space, theirs: Mapping[str, str], math: str, written: Graph
) -> None:
    """Test each that the plan uses, if it rests on a user's rule. `theirs` says where those are."""
    used = {t: k.kernel.rules for k in plan.launches for t in k.kernel.body.computed}
    passed = set()  # equal layers of a model need one turn
    for carry in carries(space):
        rules = used.get(carry.tensor, ())
        if carry.rule not in rules or theirs.keys().isdisjoint(rules):
            continue
        try:
            reducer = Reducer(space, carry)
        except Unoffered as cause:
            text = f"rule {carry.rule} is used untested: {cause}. Pass trust_rules=True."
            warnings.warn(located(text), RuntimeWarning, 2)
            continue
        suspect = next((r for r in (carry.rule, *sorted(reducer.rules)) if r in theirs), None)
        likeness = carry.rule, *((t.op, t.type) for t in reducer.tensors if t not in reducer.leaves)
        if not suspect or likeness in passed:
            continue
        if lines := refutation(reducer, math, np.random.default_rng(0)):
            line = carry.tensor.line
            place = written.tensors[int(line) if line.isdigit() else -1].line
            raise false_rule(suspect, theirs[suspect], lines, place)
        passed.add(likeness)


def refutation(reducer: Reducer, math: str, rng: np.random.Generator) -> list[str]:
    """That it is false over the reals goes before any lesser fault."""
    lines = _first_fault(reducer, math, rng)
    return (math != "fast" and lines and _first_fault(reducer, "fast", rng)) or lines


def _first_fault(reducer: Reducer, math: str, rng: np.random.Generator) -> list[str]:
    """The simplest styles of values go first, and of those the shortest blocks."""
    rounds: list[Sequence[Style]] = [(*_ORDINARY, *bands(reducer.numbers()), "wide")]
    if math != "fast":
        rounds.append(("edges", _OFFSET, _WITH_NANS, *SPECIAL))
    with np.errstate(all="ignore"):
        for styles in rounds:
            for parts in _STREAMS:
                trial = _Trial(reducer, parts, styles, rng)
                for wrong, remark in trial.faults(math):
                    if wrong.any():
                        return trial.shown(int(np.argmax(wrong)), remark)
    return []


def _some(rows: NDArray) -> NDArray:
    """Evenly spaced, so that each style has its turn."""
    return rows[:: 1 + len(rows) // _SUSPECTS]


def _differ(a: NDArray, b: NDArray) -> NDArray:
    """The sign of a zero is left open, and one NaN is as good as another."""
    return np.asarray((a != b) & ((a == a) | (b == b)))


class _Trial:
    """Rows of values, each taken as written and in these parts."""

    def __init__(
        self,
        reducer: Reducer,
        parts: Sequence[Sequence[int]],
        styles: Sequence[Style],
        rng: np.random.Generator,
    ) -> None:
        self.reducer, self.parts, self.rng = reducer, parts, rng
        self.count = sum(map(sum, parts))
        self.data: Data = {}
        ranges = Ranges()
        for t in reducer.leaves:
            shape = _ROWS, self.count if reducer.runs_along(t) else 1
            x = np.concatenate([self.drawn(t, shape, style) for style in styles])
            # A rule may rest on what is known of a leaf, as that a sum of squares is not negative.
            known = ranges(t)
            x = np.where(x < known.low, np.asarray(known.low).astype(t.dtype), x)
            self.data[t] = np.where(x > known.high, np.asarray(known.high).astype(t.dtype), x)
        self.values = reducer.written(self.data, self.count)
        self.want, self.got = self.values[reducer.follower], reducer.streamed(self.values, parts)

    def drawn(self, t: Tensor, shape: tuple[int, int], style: Style) -> NDArray:
        sampler = Sampler(self.rng)
        if style not in (_OFFSET, _WITH_NANS):
            return sampler.array(shape, t.dtype, style)
        x = sampler.array(shape, t.dtype, "normal")
        if kind(t.dtype) != "f":
            return x
        if style == _WITH_NANS:
            return np.where(self.rng.random(shape) < 0.15, np.nan, x).astype(t.dtype)
        digits = self.rng.uniform(0.2, 0.9, (shape[0], 1))
        return np.asarray(x + float(finfo(t.dtype).eps) ** -digits).astype(t.dtype)

    def faults(self, math: str) -> Iterator[tuple[NDArray, str]]:
        """The rows that fail each test of this class, and what a looser class would allow."""
        want, got, follower = self.want, self.got, self.reducer.follower
        differs = _differ(got, want)
        if kind(follower.dtype) != "f":
            yield differs, ""
            return
        floats = {t: x for t, x in self.values.items() if kind(t.dtype) == "f"}
        judged = np.isfinite(want)
        for t, x in floats.items():  # less the default's allowance at the top of the range
            if t.dtype != FLOAT16 and x.ndim:
                large = np.isfinite(x) & (abs(x) > float(finfo(t.dtype).max) / MARGIN)
                judged &= ~large.any(1, keepdims=True)
        error, spread = np.nan_to_num(abs(got - want), nan=np.inf), self.spread()
        eps = max(float(finfo(t.dtype).eps) for t in floats)
        roughly = eps**_SHARE * (1 + abs(want) + spread / eps)
        gross = judged & (error > roughly)
        if math == "fast":
            yield self.over_reals(gross, roughly), ""
            return
        yield gross, ""
        inaccurate = judged & (error > _SPREADS * spread)
        yield inaccurate, "it loses accuracy, which only fast may do"
        leaves = [x for t, x in self.data.items() if kind(t.dtype) == "f"]
        has_nan = np.any([np.isnan(x).any(1, keepdims=True) for x in leaves], 0)
        yield has_nan & np.isnan(want) & differs, "it drops a NaN, which only fast may do"
        if math == "exact" and (self.count <= 3 or function_of(follower) in _UNROUNDED):
            orders = self.reducer.in_each_order(self.values, self.count)
            differs = np.all([_differ(got, each) for each in orders], 0)
            yield differs, "it does not keep every bit, as exact must"

    def over_reals(self, suspects: NDArray, tolerance: NDArray) -> NDArray:
        """The first of these rows that is as wrong in float64, with no value out of its range."""
        wide, wrong = self.reducer.widened(), np.zeros_like(suspects)
        for row in _some(np.flatnonzero(suspects)):
            data = {t: x[row : row + 1] for t, x in self.data.items()}
            with contextlib.suppress(FloatingPointError), np.errstate(over="raise", under="raise"):
                values = wide.written(data, self.count)
                error = abs(wide.streamed(values, self.parts) - values[wide.follower])
                wrong[row] = ~(error[0] <= tolerance[row])
            if wrong[row]:
                break
        return wrong

    def spread(self) -> NDArray:
        """How far rounding could move the written result, and what is too small to be promised."""

        def disturb(t: Tensor, value: NDArray, size: NDArray) -> NDArray:
            selects = isinstance(t.op, ir.Map | ir.Reduce) and t.op.function in _UNROUNDED
            if kind(t.dtype) != "f" or selects:
                return value
            info = finfo(t.dtype)
            least = info.smallest_subnormal if t.dtype == FLOAT16 else info.smallest_normal * MARGIN
            step = np.nan_to_num(float(info.eps) * size + float(least), posinf=0)
            return np.asarray(value + step * self.rng.uniform(-1.5, 1.5, value.shape))

        runs = (self.reducer.written(self.data, self.count, disturb) for _ in range(_RUNS))
        errors = [abs(values[self.reducer.follower] - self.want) for values in runs]
        return np.asarray(np.nan_to_num(errors, nan=np.inf).max(0))

    def shown(self, row: int, remark: str) -> list[str]:
        (operand,) = self.reducer.leader.args
        ends = np.cumsum([length for part in self.parts for length in part])
        blocks = np.split(self.values[operand][row].astype(operand.dtype), ends[:-1])
        beneath = postorder([operand], lambda t: t.args)
        others = [array(x[row]) for t, x in self.data.items() if t not in beneath]
        want, got = (
            number(x[row, 0].astype(self.reducer.follower.dtype)) for x in (self.want, self.got)
        )
        all_, them = ("both", "the two") if len(blocks) == 2 else ("all", "the blocks")
        return [
            f"x = {' and then '.join(map(array, blocks))}: "
            f"one pass over {all_} gives {want}, {them} merged {got}",
            f"x is the {operand.dtype} operand of {self.reducer.leader.name}"
            + (f", and what else it reads is {', '.join(others)}" if others else ""),
            *filter(None, [remark]),
        ]
