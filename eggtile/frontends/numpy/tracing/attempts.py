"""Running a function on stand-ins, as often as it takes to learn which values it needs."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from eggtile.errors import Error, InvalidValue, Unsupported, located, refusals
from eggtile.frontends.declarations import Varying
from eggtile.frontends.numpy.arrays.loops import LoopLessons, Loops
from eggtile.frontends.numpy.arrays.state import ACTIVE, OverBudget, Trace
from eggtile.frontends.numpy.control import raising
from eggtile.frontends.numpy.following.hooks import followed, rewritten
from eggtile.frontends.numpy.following.watch import watching
from eggtile.frontends.numpy.outside.changing import Generality
from eggtile.frontends.numpy.outside.history import History
from eggtile.frontends.numpy.outside.inputs import Inputs, Lessons, Retrace, TracedInput
from eggtile.frontends.numpy.outside.layouts import OnDevice
from eggtile.frontends.numpy.outside.questions import require_steps_current
from eggtile.frontends.numpy.outside.reading import stand_in
from eggtile.frontends.numpy.outside.script import Script
from eggtile.frontends.numpy.outside.trees import map_tree, tree_leaves
from eggtile.frontends.numpy.outside.world import Mode, World
from eggtile.frontends.requirements import gathering
from eggtile.frontends.statements import RECORDER, Recorder
from eggtile.ir.dims import Requirement
from eggtile.ir.tensor import Tensor
from eggtile.process import collector

BUDGET = 30_000  # calls of NumPy on traced arrays, in one trace
_PATIENCE = 16  # attempts, after which all that can be pinned is

T = TypeVar("T")


@dataclass(frozen=True)
class CallToTrace:
    """A function with its arguments, and how to trace it."""

    fn: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    mode: Mode = "call"
    varying: Varying | None = None
    on_device: OnDevice | None = None
    history: History = field(default_factory=History)
    may_name: bool = False  # the sizes that keep changing
    against_rolling: Exception | None = None  # why every loop is to be unrolled


class Attempt:
    """One run of the function on stand-ins."""

    def __init__(self, call: CallToTrace, lessons: Lessons) -> None:
        self.call = call
        budget = math.inf if call.mode == "inline" else BUDGET
        self.trace = Trace(budget, Loops(lessons.loops, call.against_rolling))
        script = Script(call.fn, call.args, dict(call.kwargs))
        takes_strides = call.mode == "call" and not call.on_device
        self.inputs = Inputs(
            script, self.trace, lessons, call.varying, call.on_device, call.history, takes_strides
        )
        self.world = World(call.mode, script, self.inputs, stand_in, followed, rewritten)
        self.trace.world = self.world
        self.recorder = Recorder(is_outermost=True, before_check=raising.before_check)
        self.required: list[Requirement] = []
        self.arguments: list[TracedInput] = []  # which are inputs even if nothing uses them

    @contextmanager
    def active(self) -> Iterator[None]:
        tokens = ACTIVE.set(self.trace), RECORDER.set(self.recorder)
        try:
            with self.trace.undoing, gathering() as self.required, collector.paused():
                yield
        finally:
            self.trace.finished = True
            ACTIVE.reset(tokens[0])
            RECORDER.reset(tokens[1])

    def made(self, finish: Callable[["Attempt", Any], T]) -> T:
        with refusals() as refused, self.active():
            try:
                result = finish(self, _isolated(self._run))
            except Exception as error:
                if not refused or isinstance(error, Unsupported | Retrace):
                    raise
            if refused:  # the function would have gone another way if NumPy had run it
                raise refused[0]
            if self.trace.loops.has_learnt:
                raise Retrace(located("the function needs the size of what a mask selects"))
            return result

    @property
    def suspects(self) -> list[Tensor]:
        """The operands of what was refused."""
        return [x._place.last for x in self.trace.suspects]

    def _run(self) -> Any:
        world = self.world
        args, kwargs = self._arguments()
        with watching(self.trace):
            returned = followed(world.read(world.script.fn))(*args, **kwargs)
        require_steps_current(world)
        world.close()
        return returned

    def _arguments(self) -> tuple[list[Any], dict[str, Any]]:
        call, world, script = self.call, self.world, self.world.script
        script.require("len({}) == {}", script.args, len(call.args))
        if call.kwargs:
            script.require("tuple({}) == {}", script.kwargs, tuple(call.kwargs))
        else:
            script.require("not {}", script.kwargs)
        found = [script.item(script.args, i) for i in range(len(call.args))]
        found += [script.item(script.kwargs, key) for key in call.kwargs]
        values, world.parameters = [], found
        names = [*parameter_names(call.fn, len(call.args)), *call.kwargs]
        for variable, name in zip(found, names, strict=True):
            variable.label, variable.argument = name, True
            values.append(world.read(variable))
            if call.mode == "snapshot" or call.varying:  # then their order and names matter
                tree_leaves(values[-1])
        self.arguments = [*self.inputs.all]
        if call.varying:
            _check_paths(call.varying, dict(zip(names, values, strict=True)))
        count = len(call.args)
        return values[:count], dict(zip(call.kwargs, values[count:], strict=True))


def _isolated(run: Callable[[], T]) -> T:
    """A way that is given up inside an `except` never ends that, and the thread would go on
    handling its exception. A generator has a record of its own for that."""

    def outcomes() -> Iterator[Any]:
        try:
            yield run(), None
        except StopIteration as error:
            yield None, error

    value: T
    value, stop = next(outcomes())
    if stop:
        raise stop
    return value


def patiently(call: CallToTrace, finish: Callable[[Attempt, Any], T]) -> T:
    """An attempt changes nothing. So after a failure, there is another with more values known."""

    def fresh(live_draws: bool | None) -> Lessons:
        loops = LoopLessons(most_trips=call.history.most_trips)
        return Lessons(loops=loops, live_draws=live_draws)

    try:
        return _patiently(call, finish, lessons := fresh(None))
    except Error as error:
        if not lessons.live_draws:
            raise
        with contextlib.suppress(Error):  # the function may need the value of some draw
            return _patiently(call, finish, fresh(False))
        raise error


def _patiently(call: CallToTrace, finish: Callable[[Attempt, Any], T], lessons: Lessons) -> T:
    count, earlier = 0, None
    unblamed = None  # the first error after which loops were unrolled, only in case that helped
    while True:
        attempt = Attempt(call, lessons)
        try:
            return attempt.made(finish)
        except Exception as error:
            loops, inputs = attempt.trace.loops, attempt.inputs
            if earlier is None or not lessons.all_pinned:
                earlier = error  # the last before all was pinned
            if (site := attempt.trace.unfollowed.get(error)) and not loops.has_learnt:
                if not inputs.learn(attempt.suspects):
                    lessons.stepped.add(site)
                continue
            may_unroll = not isinstance(error, Retrace | OverBudget)
            if loops.has_learnt or (may_unroll and loops.learn(error, attempt.suspects)):
                continue
            count += 1
            suspects = [*(attempt.suspects or loops.conditions)] if count < _PATIENCE else []
            if count <= 2 * _PATIENCE and (isinstance(error, Retrace) or inputs.learn(suspects)):
                continue
            unblamed = unblamed or (error if loops.rolled and not loops.open else None)
            if (may_unroll and loops.relent(error)) or inputs.pin_all():
                continue
            is_stuck = isinstance(error, OverBudget) or error in lessons.loops.unrolled.values()
            if unblamed and is_stuck:
                raise unblamed from unblamed.__cause__
            if _says_more(earlier, error):
                raise earlier from earlier.__cause__
            raise


def generally(fixed: Attempt, finish: Callable[[Attempt, Any], T]) -> T | None:
    """A trace for all values of as many as it can of the ints and sizes that keep changing.

    `fixed` is the attempt that succeeded for their present values.
    """
    generality = Generality(numbers=True, operands=True, names=fixed.call.may_name)
    lessons = fixed.inputs.lessons
    lessons = replace(lessons, generality=generality, loops=lessons.loops.copy())
    for _ in range(_PATIENCE):
        attempt, known = Attempt(fixed.call, lessons), len(generality.fixed)
        inputs, raised = attempt.inputs, attempt.trace.raised
        try:
            result = attempt.made(finish)
            # An error about named sizes need not be one at every size.
            if raised != fixed.trace.raised or (raised and inputs.changing.sizes):
                line, kind = (raised or fixed.trace.raised)[0]
                raise Unsupported(f"{line}: the function catches {kind.__name__}")
            return result
        except Exception as error:
            loops = attempt.trace.loops
            if len(generality.fixed) == known and not loops.learn(error, attempt.suspects):
                suspects = inputs.scalars_behind(attempt.trace.suspects)
                if loops.open and not suspects and loops.relent(error):
                    continue
                if not inputs.changing.relent(error, suspects):
                    break
    fixed.inputs.changing.generality.obstacle = generality.obstacle
    return None


def _says_more(earlier: Exception, last: Exception) -> bool:
    """If pinning all got the function no further, the earlier error has the better advice."""
    if isinstance(earlier, Unsupported | Retrace):
        return isinstance(last, Error) and str(earlier).split(": ")[0] == str(last).split(": ")[0]
    return isinstance(earlier, type(last))


def _check_paths(varying: Varying, arguments: Mapping[str, Any]) -> None:
    paths: list[str] = []
    for name, value in arguments.items():
        map_tree(lambda _, path: paths.append(path), value, name)
    for key in varying.axes:
        # An argument that is left out, or is None, is no mistake.
        root, inside, _ = key.partition(".")
        related = (f"{a}.".startswith(f"{b}.") for p in paths for a, b in [(p, key), (key, p)])
        if inside and any(path.startswith(f"{root}.") for path in paths) and not any(related):
            listed = ", ".join(path for path in paths if path.startswith(f"{root}."))
            raise InvalidValue(located(f"dims names {key!r}, but the call has only {listed}"))


def parameter_names(fn: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):  # some functions written in C have no signature
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"arg{i}" for i in range(len(names), count)]
