"""The launcher for named dimensions: each call binds them, and takes the variant for its sizes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from eggtile.errors import InvalidType, located
from eggtile.ir.binding import bind
from eggtile.ir.dims import Requirement, evaluate, local_names
from eggtile.ir.dtypes import NDArray
from eggtile.process import forks
from eggtile.runtime.code import LoadedCode, Specs
from eggtile.runtime.compiled import Compiled
from eggtile.runtime.cuda.runner import shape_of
from eggtile.runtime.launchers import EmptyLauncher, Launcher, Results, require_count

_REMEMBERED = 1024  # combinations of shapes

_Shapes = tuple[tuple[int, ...], ...]


class NamedLauncher:
    """`load` is called for each variant when that is first used."""

    def __init__(
        self,
        compiled: Compiled,
        results: Specs,
        requirements: Sequence[Requirement],
        load: Callable[[Compiled], LoadedCode],
    ) -> None:
        self._inputs, self._results, self._requirements = compiled.inputs, results, requirements
        self._limits = [variant.limits for variant in compiled.variants]
        self._code = [cache(partial(load, version)) for version in compiled.versions]
        self._known: dict[_Shapes, Launcher] = {}
        self._lock = forks.lock()
        self.attempt: Callable[..., Any] = partial(_attempt, self._known)

    def run(self, *inputs: Any) -> Results:
        return self._launcher(inputs).run(*inputs)

    def run_into(self, inputs: Sequence[Any], targets: Sequence[Any]) -> Results:
        return self._launcher(inputs).run_into(inputs, targets)

    def timer(self, *inputs: NDArray) -> Callable[[], float]:
        return self._launcher(inputs).timer(*inputs)

    def _launcher(self, values: Sequence[Any]) -> Launcher:
        require_count(values, self._inputs)
        shapes = tuple([_shape(x, spec.name) for x, spec in zip(values, self._inputs, strict=True)])
        if not (launcher := self._known.get(shapes)):
            with self._lock:
                launcher = self._known[shapes] = self._bound(shapes)
                if len(self._known) > _REMEMBERED:
                    del self._known[next(iter(self._known))]
        return launcher

    def _bound(self, shapes: _Shapes) -> Launcher:
        declared = {spec.name: spec.shape for spec in self._inputs}
        sizes = bind(declared, dict(zip(declared, shapes, strict=True)))
        inputs, results = _at(self._inputs, sizes), _at(self._results, sizes)
        if not self._has_work(sizes, results):
            return EmptyLauncher(inputs, results)
        for number, limits in enumerate(self._limits):
            if all(evaluate(size, sizes) <= limit for size, limit in limits):
                return self._code[number]().launcher(sizes, inputs, results)
        return self._code[-1]().launcher(sizes, inputs, results)

    def _has_work(self, sizes: Mapping[str, int], results: Specs) -> bool:
        """At sizes that the code cannot take, it raises, unless there is nothing to compute."""
        unmet = [need for need in self._requirements if evaluate(need.margin, sizes) < 0]
        empty = all(0 in spec.shape and not spec.depends_on_data for spec in results)
        for need in sorted(unmet, key=lambda need: need.excused_if_empty):
            if not (need.excused_if_empty and empty):
                values = ", ".join(f"{name} is {size}" for name, size in sizes.items())
                raise need.error(located(f"{need.reason}, and here {values}"))
        return not unmet


def _attempt(known: Mapping[_Shapes, Launcher], *values: Any) -> Any:
    """Runs arrays whose shapes have been seen before."""
    try:
        launcher = known[tuple([value.shape for value in values])]
    except (AttributeError, KeyError, TypeError):
        return NotImplemented
    return launcher.attempt(*values)


def _shape(value: Any, name: str) -> tuple[int, ...]:
    shape = getattr(value, "shape", () if isinstance(value, int | float | complex) else None)
    if shape is None and (shape := shape_of(value, name)) is None:
        raise InvalidType(located(f"input {name!r} must be an array, not {type(value).__name__}"))
    return tuple(shape)


def _at(specs: Specs, sizes: Mapping[str, int]) -> Specs:
    return tuple(
        replace(
            spec,
            shape=tuple(n if local_names(n) else max(0, evaluate(n, sizes)) for n in spec.shape),
        )
        for spec in specs
    )
