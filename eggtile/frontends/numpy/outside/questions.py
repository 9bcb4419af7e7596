"""Calls that a script makes itself, before the program: of a library's object, or of a cache."""

import inspect
import io
import pickle
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.proxies import Shell, operands
from eggtile.frontends.numpy.arrays.state import current, suspect, untraced
from eggtile.frontends.numpy.library.draws import is_generator
from eggtile.frontends.numpy.library.effects import Reach
from eggtile.frontends.numpy.outside import draws
from eggtile.frontends.numpy.outside.containers import open_container
from eggtile.frontends.numpy.outside.packages import NUMERIC, package_of, unknown
from eggtile.frontends.numpy.outside.script import Variable
from eggtile.frontends.numpy.outside.world import World


def known(world: World, value: Any) -> Variable:
    """The variable for a value that the script has before the program runs."""
    script = world.script
    if (items := open_container(value)) is not value:
        return known(world, items)
    if type(value) in (tuple, list):
        template = "{}((" + "{}, " * len(value) + "))"
        return script.step(template, type(value), *(known(world, x) for x in value), fresh=True)
    if type(value) is dict:
        return script.step("dict({})", known(world, [*value.items()]), fresh=True)
    if type(value) is slice:
        return script.step("slice(*{})", known(world, (value.start, value.stop, value.step)))
    origin = world.origin(value)
    if origin and not (
        isinstance(value, Array) and (origin.argument or value._place.buffer.clock.writes)
    ):
        return origin
    if isinstance(value := operands(value), Array | Shell):
        suspect(value)
        raise Unsupported(
            located(
                "a library's object, or a cached function, cannot take a traced value. Convert the "
                "object with .to_numpy() or np.asarray, or call it outside the jitted function."
            )
        )
    if isinstance(value, np.ndarray):
        return script.step("{}.copy('K')", value.copy("K"), fresh=True)
    return script.constant(value)


def ask(world: World, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Call a library's function on a library's object, now and at each call."""
    callee = function if type(function) is Variable else world.script.constant(function)
    given = [known(world, x) for x in args]
    named = {name: known(world, x) for name, x in kwargs.items()}
    _require_repeatable(callee, given, named)
    return world.read(made_at_each_call(world, callee, given, named))


def cached(world: World, callee: Variable, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that is behind `functools.cache`. What it gives is outside state."""
    code = getattr(inspect.unwrap(callee.value), "__code__", None)
    if assigned := code and world.assigned_names().intersection(code.co_names + code.co_freevars):
        raise Unsupported(
            located(
                f"{callee.label} is cached, and would not see that `{min(assigned)}` has just been "
                "assigned to. Pass it that value."
            )
        )
    given = [known(world, x) for x in args]
    named = {name: known(world, x) for name, x in kwargs.items()}
    return world.read(made_at_each_call(world, callee, given, named, fresh=False))


def require_steps_current(world: World) -> None:
    """Library steps run before the function's assignments are made, and so would not see those."""
    assigned = world.assigned_names() if world.lent or world.stepped else set()
    for variable in world.lent:
        _require_unwritten(world, variable.value)
        if (
            not is_generator(variable.value)
            and assigned & getattr(variable.value, "__dict__", {}).keys()
        ):
            raise _unseen(variable.label, assigned & vars(variable.value).keys())
    if world.generator_read and (world.lent or current().seeded):
        what = f"the function both draws random numbers and reads `{world.generator_read}`"
        raise Unsupported(located(f"{what}. Read that outside it."))
    if assigned or any(x.is_written for x in world.inputs.all):
        for function in {id(x): x for x in world.stepped}.values():
            with untraced():
                reach = Reach([function, *(x.value for x in world.lent)])
            if names := assigned & reach.names:
                raise _unseen(getattr(function, "__name__", "a function"), names)
            _require_unwritten(world, reach.arrays)
    if world.with_effects:
        _require_apart(world, Reach([*world.with_effects, *(x.value for x in world.lent)]))


def _require_apart(world: World, reach: Reach) -> None:
    for variable in world.variables:
        is_named = "." in variable.label or not variable.argument
        is_assigned = is_named and variable.label.rpartition(".")[2] in reach.assigned
        if is_assigned or reach.holds(variable.value):
            raise Unsupported(
                located(
                    f"the function reads `{variable.label}`, which a step with `returns` could "
                    "change unseen. Use it in only one of the two, and pass or return the value."
                )
            )


def _unseen(label: str, names: set[str]) -> Unsupported:
    what = f"a step uses {label}, and would not see what is assigned to `{min(names)}`"
    return Unsupported(located(f"{what}. Pass it that value."))


def made_at_each_call(
    world: World,
    callee: Variable,
    given: list[Variable],
    named: Mapping[str, Variable],
    fresh: bool = True,
) -> Variable:
    """That is before the program runs, so it must not look at an array that has been written."""
    if fresh:
        _require_unwritten(world, [v.value for v in (callee, *given, *named.values())])
    template = "{}(" + "{}, " * len(given) + "**{{{}: {}}}, " * len(named) + ")"
    keywords = [part for pair in named.items() for part in pair]
    label = next((v.label for v in (*given, callee) if v.label), "")
    with untraced():
        return world.script.step(template, callee, *given, *keywords, label=label, fresh=fresh)


def pinned(world: World, variable: Variable) -> Any:
    """A copy for the function to use freely, but not to change. None if it can have none."""
    value = variable.value
    if package_of(type(value)) not in NUMERIC or is_generator(value):
        return None
    with untraced():
        try:
            copy = pickle.loads(pickled := pickle.dumps(value))
        except Exception:
            return None
        before = _state(copy)
        if world.mode == "call":
            world.script.require("{}({}) == {}", _state, variable, _state(value))
            world.script.held_bytes += len(pickled)

    def check() -> None:
        _require_unwritten(world, value)
        with untraced():
            unchanged = _state(copy) == before
        if not unchanged:
            raise changed(variable)

    world.endings.append(check)
    return copy


def _state(value: Any) -> bytes:
    """Unlike a plain pickle, it does not depend on which of its parts are one object."""
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.fast = True
    with suppress(ValueError, RecursionError):  # it holds itself
        pickler.dump(value)
        return file.getvalue()
    return pickle.dumps(value)


def changed(variable: Variable) -> Unsupported:
    return Unsupported(
        located(
            f"this would change `{variable.label}`, a {type(variable.value).__name__}, which "
            "tracing cannot do at every call. Do it outside, and pass the result in."
        )
    )


def _require_unwritten(world: World, value: Any) -> None:
    written = [x for x in world.inputs.all if x.is_written and type(x.variable.value) is np.ndarray]
    if not written:
        return
    for array in _arrays_in(value):
        for x in written:
            if np.may_share_memory(array, x.variable.value):
                raise Unsupported(
                    located(
                        f"a library would read `{x.variable.label}` after the function has "
                        "written to it. Read it first, or work on the array alone."
                    )
                )


def _arrays_in(value: Any) -> list[Any]:
    found: list[Any] = []

    class ArrayFinder(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, item: Any) -> int | None:
            if hasattr(type(item), "detach") and package_of(type(item)) == "torch":
                item = item.detach().numpy()
            if not isinstance(item, np.ndarray):
                return None
            found.append(item)
            return 0

    with untraced(), suppress(Exception):
        ArrayFinder(io.BytesIO()).dump(value)
    return found


def _require_repeatable(
    callee: Variable, given: list[Variable], named: Mapping[str, Variable]
) -> None:
    """A script may be tried and given up, so its calls must bear repeating. A copy shows that."""
    call = callee.value, [v.value for v in given], {k: v.value for k, v in named.items()}
    if package_of(getattr(callee.value, "__self__", callee.value)) == "weakref":
        return
    with untraced():
        try:
            call = function, args, kwargs = pickle.loads(cloudpickle.dumps(call))
        except Exception:
            raise unknown(callee.label) from None
        try:
            answer = draws.watched(lambda: function(*args, **kwargs))
        except draws.Drew:
            raise unknown(callee.label) from None
        except Exception:  # which the call itself will raise
            return
        repeatable = False
        with suppress(Exception):
            once = cloudpickle.dumps(call)  # it may have filled a cache
            function(*args, **kwargs)
            repeatable = answer is not None and cloudpickle.dumps(call) == once
    if not repeatable or kwargs.get("inplace") or kwargs.get("out") is not None:
        raise unknown(callee.label)
