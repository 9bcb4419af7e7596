"""Inputs, and the graph of an expression over them."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, cast
from weakref import WeakKeyDictionary, WeakSet

from eggtile.errors import InvalidType, InvalidValue, Unsupported, located
from eggtile.frontends import pairs
from eggtile.frontends.declarations import parse
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import extent
from eggtile.frontends.numpy.arrays.memory import Origin
from eggtile.frontends.numpy.arrays.operands import PYTHONS, new_array, read, supported
from eggtile.frontends.numpy.arrays.refusals import reported
from eggtile.frontends.requirements import distinct, gathering, state_requirement
from eggtile.frontends.statements import Recorder, closed, recording
from eggtile.ir.binding import sources
from eggtile.ir.dims import local_names
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import Shape
from eggtile.ir.signature import Traced
from eggtile.ir.sized import provably
from eggtile.ir.tensor import Input, Tensor

_BIRTHS: WeakKeyDictionary[Tensor, int] = WeakKeyDictionary()
_COMPLEX: WeakSet[Tensor] = WeakSet()
_count = itertools.count()


def tensor(name: str, shape: int | str | Sequence[int | str], dtype: Any = "float32") -> Array:
    """An input of a program, for NumPy's functions and operators to build expressions from.

    An extent may be a name, or an expression such as "past + seq": one program serves all sizes.
    """
    x, value = reported("tensor", _input, name, shape, dtype)
    _BIRTHS[x] = next(_count)
    if pairs.is_complex(value):
        _COMPLEX.add(x)
    array = new_array(value)
    array._place.buffer.origin = Origin(input=x)
    return array


def _input(name: object, shape: Any, dtype: Any) -> tuple[Tensor, Tensor]:
    if not isinstance(name, str) or not name:
        raise InvalidType(located(f"an input's name must be a non-empty string, not {name!r}"))
    single = isinstance(shape, str | Array) or not hasattr(shape, "__iter__")
    given = [shape] if single else shape
    extents = [parse(n) if isinstance(n, str) else extent(n) for n in given]
    if any(provably(n, -1) for n in extents):
        raise InvalidValue(located(f"the shape of {name!r}, {shape}, has a negative extent"))
    return pairs.input_(name, cast(Shape, tuple(extents)), supported(dtype))


def trace_expression(expr: Any) -> Traced:
    """The graph of one expression, a tuple or list of them, or a mapping from names to them."""
    form: Literal["single", "tuple", "mapping"]
    if isinstance(expr, Mapping):
        form, named = "mapping", dict(expr)
    elif isinstance(expr, tuple | list):
        form, named = "tuple", {str(i): item for i, item in enumerate(expr)}
    else:
        form, named = "single", {"0": expr}
    if not named:
        raise InvalidValue(located("there is nothing to compile: pass at least one expression"))
    results = [_result(name, value) for name, value in named.items()]
    origins = _origins(named.values())
    asked = distinct(r for origin in origins for r in origin.requirements)
    requirements = tuple(r for r in asked if not local_names(r.margin))
    with recording(Recorder(is_outermost=True)) as on_data:
        for need in asked:
            if need not in requirements:
                state_requirement(need)
    whole = closed([*map(pairs.interleaved, results)], on_data.statements)
    inputs = _inputs([*whole.tensors, *(origin.input for origin in origins if origin.input)])
    sources({t.op.name: t.shape for t in inputs if isinstance(t.op, Input)})
    return Traced(
        whole.graph(inputs),
        form,
        tuple(named),
        whole.checks,
        requirements,
        complex_inputs=tuple(n for n, t in enumerate(inputs) if t in _COMPLEX),
        complex_results=tuple(n for n, t in enumerate(results) if pairs.is_complex(t)),
    )


def _result(name: object, value: object) -> Tensor:
    if not isinstance(name, str):
        raise InvalidType(located(f"a result's name must be a string, not {name!r}"))
    if not isinstance(value, (Array, *PYTHONS)) and not hasattr(value, "__array_interface__"):
        raise InvalidType(
            located(
                f"expected an expression made from eggtile.tensor, not a {type(value).__name__}. "
                "eggtile.jit takes functions and nested results."
            )
        )
    with gathering():
        x: Tensor = reported("the result", read, value)
    return x


def _origins(results: Iterable[object]) -> list[Origin]:
    """All that the results were written with: a call is then alike for every shape."""
    arrays = [x for x in results if isinstance(x, Array)]
    roots = [origin for x in arrays for origin in (x._place.buffer.origin, x._origin)]
    return postorder(roots, lambda origin: origin.parents)


def _type(x: Tensor) -> str:
    return (pairs.from_interleaved(x) if x in _COMPLEX else x).type


def _inputs(tensors: Sequence[Tensor]) -> list[Tensor]:
    """One input for each name, oldest first."""
    found = {t: t.op.name for t in tensors if isinstance(t.op, Input)}
    by_name: dict[str, Tensor] = {}
    for t in found:
        if t not in _BIRTHS:
            raise Unsupported(
                located(
                    f"{found[t]!r} is an argument of a jitted function, used outside it, or was "
                    "unpickled. Make it with eggtile.tensor, and pickle programs, not expressions."
                )
            )
    for t in sorted(found, key=_BIRTHS.__getitem__):
        first = by_name.setdefault(found[t], t)
        if (first.type, first in _COMPLEX) != (t.type, t in _COMPLEX):
            raise InvalidValue(
                located(
                    f"two inputs are named {found[t]!r}: {_type(first)} from {first.line} "
                    f"and {_type(t)} from {t.line}. Rename one."
                )
            )
    return list(by_name.values())
