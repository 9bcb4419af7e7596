"""`loop`, `loop_while` and `branch`: control for expressions, whose code nothing rewrites.

Each is defined by a few lines of Python, which run on plain arrays, and which `jit` follows as it
does the user's. If they meet an expression, the call starts again by way of `rolling.py`.

A state is a value: a body is handed copies that it may write to, and no two of them share memory.
"""

import functools
import inspect
import types
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, Unsupported, located, refusals, user_line
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.bodies import confined
from eggtile.frontends.numpy.arrays.operands import PYTHONS, apparent_type
from eggtile.frontends.numpy.arrays.state import ACTIVE
from eggtile.frontends.numpy.functions.rolling import changed, rolled_branch, rolled_loop
from eggtile.frontends.statements import Recorder, recording
from eggtile.ir.limits import MAX_NESTING, too_deep


def loop(count: Any, body: Callable[[Any, Any], Any], state: Any) -> Any:
    """`for i in range(count): state = body(i, state)`, and then the state.

    That is an array, a number, or tuples, lists and dicts of them, and it keeps its shapes and
    dtypes. `count` is an int, a named dimension or a traced integer.
    """
    if not issubclass(apparent_type(count), (int, np.integer, np.ndarray)):
        kind = apparent_type(count).__name__
        raise InvalidType(located(f"a loop's count must be one integer, not a {kind}"))
    nest = _Nest(state)

    def trip(i: Any, values: list[Any]) -> tuple[None, list[Any]]:
        return None, nest.items(_once(body, i, nest.filled(values)))

    def traced() -> Any:
        return nest.filled(rolled_loop(count, None, nest.values, trip))

    return _run(_loop, (count, body, nest), traced)


def loop_while(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    """`while condition(state): state = body(state)`, and then the state, which is as `loop`'s."""
    nest = _Nest(state)

    def holds(values: Sequence[Any]) -> Any:
        with confined(ends=False):
            return _once(condition, nest.filled(values))

    def trip(_: Any, values: list[Any]) -> tuple[Any, list[Any]]:
        made = nest.items(_once(body, nest.filled(values)))
        return holds(made), made

    def traced() -> Any:
        return nest.filled(rolled_loop(None, holds(nest.values), nest.values, trip))

    return _run(_loop_while, (condition, body, nest), traced)


def branch(
    condition: Any, then: Callable[..., Any], otherwise: Callable[..., Any], *operands: Any
) -> Any:
    """`then(*operands) if condition else otherwise(*operands)`. Each is handed copies.

    Where the condition is traced, the two results must be alike, as a loop's states are.
    """
    nest, results = _Nest(operands), list[_Nest]()

    def side(function: Callable[..., Any]) -> Callable[[list[Any]], list[Any]]:
        def run(values: list[Any]) -> list[Any]:
            made = _once(function, *nest.filled(values))
            results.append(_Nest(made))
            return results[0].items(made, "the sides of a branch give")

        return run

    def traced() -> Any:
        made = rolled_branch(condition, side(then), side(otherwise), nest.values)
        return results[0].filled(made)

    return _run(_branch, (condition, then, otherwise, nest), traced)


# ---- As Python


def _loop(count: Any, body: Any, nest: "_Nest") -> Any:
    values = _copies(nest.values)
    for i in range(count):
        values = nest.handed_on(body(i, nest.filled(values)), values)
    return nest.filled(values)


def _loop_while(condition: Any, body: Any, nest: "_Nest") -> Any:
    values = _copies(nest.values)
    while condition(nest.filled(values)):
        values = nest.handed_on(body(nest.filled(values)), values)
    return nest.filled(values)


def _branch(condition: Any, then: Any, otherwise: Any, nest: "_Nest") -> Any:
    operands = nest.filled(_copies(nest.values))
    if condition:
        return _copied(then(*operands))
    return _copied(otherwise(*operands))


def _run(plain: Any, args: tuple[Any, ...], traced: Callable[[], Any]) -> Any:
    if trace := ACTIVE.get():
        code = _placed(plain.__code__, user_line())
        return trace.world.rewrite(types.FunctionType(code, plain.__globals__))(*args)
    with refusals() as refused, recording(Recorder(is_outermost=True)), confined(ends=False):
        try:
            return plain(*args)
        except Exception:
            if not refused:
                raise
    return traced()


@functools.lru_cache(1024)
def _placed(code: types.CodeType, line: str) -> types.CodeType:
    """A copy whose loop or branch, two lines in, is at the caller's line. So `jit` names that line,
    and decides for each caller whether to unroll."""
    file, _, number = line.rpartition(":")
    if not number.isdecimal():
        return code
    return code.replace(co_filename=file, co_firstlineno=max(0, int(number) - 2))


def _copies(values: Sequence[Any], own: Sequence[Any] = ()) -> tuple[Any, ...]:
    """Of those that are arrays. Each of `own` may stand for its copy, once."""
    trace, spare, made = ACTIVE.get(), {id(x) for x in own}, []
    copy = trace.world.follow(np.copy) if trace else np.copy
    for x in values:
        if not trace and isinstance(x, Array):
            raise Unsupported("the loop or the branch has to be traced")
        is_shared = issubclass(apparent_type(x), np.ndarray) and id(x) not in spare
        spare.discard(id(x))
        made.append(copy(x, order="C") if is_shared else x)
    return tuple(made)


def _copied(tree: Any) -> Any:
    nest = _Nest(tree)
    return nest.filled(_copies(nest.values))


class _Nest:
    """The tuples, lists and dicts around some arrays and numbers, which are its `values`."""

    def __init__(self, tree: Any) -> None:
        self.values: list[Any] = []
        self.form = _mapped(self._taken, tree)

    def _taken(self, x: Any) -> Any:
        if not issubclass(apparent_type(x), (np.ndarray, np.generic, *PYTHONS)):
            kind = apparent_type(x).__name__
            raise InvalidType(located(f"a loop or a branch takes arrays and numbers, not a {kind}"))
        self.values.append(x)
        return ...

    def filled(self, values: Sequence[Any]) -> Any:
        left = iter(values)
        return _mapped(lambda _: next(left), self.form)

    def items(self, tree: Any, what: str = "a loop's state changes, and is") -> list[Any]:
        """The values of another tree of its form."""
        other = _Nest(tree)
        if other.form != self.form:
            forms = (repr(nest.form).replace("Ellipsis", "_") for nest in (self, other))
            raise InvalidType(located("{} first {} and then {}".format(what, *forms)))
        found: list[Any] = []
        _mapped(found.append, tree, self.form)
        return found

    def handed_on(self, state: Any, old: Sequence[Any]) -> tuple[Any, ...]:
        new = _copies(self.items(state), old)
        for a, b in zip(old, new, strict=True):
            is_typed = not any(apparent_type(x) in PYTHONS for x in (a, b))
            before, after = (getattr(x, "_shape", getattr(x, "shape", ())) for x in (a, b))
            if before != after or (is_typed and a.dtype != b.dtype):
                raise changed(a, b)
        return new


def _mapped(function: Callable[[Any], Any], tree: Any, order: Any = None, depth: int = 0) -> Any:
    """With the function of each value. Dicts are walked as those of `order` are, if given."""
    if depth > MAX_NESTING:
        raise too_deep()
    order = tree if order is None else order
    if isinstance(tree, dict):
        return {key: _mapped(function, tree[key], order[key], depth + 1) for key in order}
    if isinstance(tree, tuple | list):
        items = [_mapped(function, x, o, depth + 1) for x, o in zip(tree, order, strict=True)]
        return items if isinstance(tree, list) else tuple.__new__(tree.__class__, items)
    return None if tree is None else function(tree)


# ---- What a traced body may not do


def _once(function: Callable[..., Any], *args: Any) -> Any:
    """A call that stands for any number of calls, so that it must leave no mark."""
    before = _captured(function)
    result = function(*args)
    after = _captured(function)
    for name, (value, contents) in before.items():
        if after[name][0] is not value or after[name][1] != contents:
            raise Unsupported(
                located(
                    f"a body of a loop or a branch changes `{name}`, and is run only once, to "
                    "trace it. Put that in the loop's state, or among the branch's results."
                )
            )
    return result


def _captured(function: Any) -> dict[str, tuple[Any, object]]:
    """The variables that a function reads from outside, each with a digest of its contents."""
    found: dict[str, Any] = {}
    with suppress(TypeError, ValueError):  # it is no Python function, or has an empty cell
        variables = inspect.getclosurevars(function)
        found = {**variables.globals, **variables.nonlocals}
    return {name: (x, _digest(x)) for name, x in found.items()}


def _digest(x: Any) -> object:
    if type(x) is np.ndarray and x.flags.writeable and not x.dtype.hasobject:
        return zlib.crc32(np.ascontiguousarray(x).reshape(-1).view(np.uint8).data)
    if type(x) in (list, dict):
        return [*map(id, x.values() if type(x) is dict else x)]
    return None
