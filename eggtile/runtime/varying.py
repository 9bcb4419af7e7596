"""A program with named dimensions: each call binds them, and takes the variant for those sizes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from eggtile.backends.executable import Executable
from eggtile.errors import InvalidType, located
from eggtile.ir.binding import bind
from eggtile.ir.dims import INT64_RANGE, Extent, evaluate
from eggtile.ir.dtypes import NDArray
from eggtile.ir.indexmap import Shape
from eggtile.process import forks
from eggtile.runtime import arguments, entry, report
from eggtile.runtime.compiled import Compiled, Spec, checks_of
from eggtile.runtime.cuda.runner import Runner, shape_of
from eggtile.runtime.fallback import Fallback
from eggtile.runtime.program import Program

_REMEMBERED = 1024  # combinations of shapes

Sizes = Mapping[str, int]


class _Fixed(Program):
    """The program at one binding. It has its parent's form, and is used only to run."""

    def __init__(self, parent: Program, inputs: Sequence[Spec], results: Sequence[Spec]) -> None:
        self._form, self._order, self._runner = parent._form, parent._order, None
        self._inputs = {spec.name: spec for spec in inputs}
        self._outputs = {spec.name: spec for spec in results}


class VaryingProgram(Program):
    def _link(self) -> None:
        self._fixed: dict[tuple[Shape, ...], _Fixed] = {}
        self._lock = forks.lock()
        self._arenas: dict[int, list[NDArray]] = {}
        # A variant is loaded, and its weights laid out, when it is first used.
        self._loaded = [
            cache(partial(_load, self._weights.prepare, c, self._checks, self._fallback))
            for c in self._compiled.versions
        ]
        self._try = _Quick(self._fixed)

    def _run(self, *values: Any) -> tuple[NDArray, ...]:
        return self._for(values)._run(*values)

    def _run_into(self, values: list[Any], targets: list[Any]) -> None:
        self._for(values)._run_into(values, targets)

    def _timer(self, *inputs: NDArray) -> Callable[[], float]:
        return self._for(inputs)._timer(*inputs)

    def explain(self, rule: str | None = None) -> str:
        if rule is not None:
            return super().explain(rule)
        parts = [
            (" and ".join(f"{n} <= {limit}" for n, limit in variant.limits), variant.compiled)
            for variant in self._compiled.variants
        ]
        parts.append(("any other sizes" if parts else "any sizes", self._compiled))
        return "\n\n".join(
            f"== For {sizes}, scheduled for {compiled.report['typical']} ==\n"
            + report.explain(compiled.report, self._lines)
            for sizes, compiled in parts
        )

    def _for(self, values: Sequence[Any]) -> _Fixed:
        if len(values) != len(self._order):
            count = len(self._order)
            raise InvalidType(located(f"the program takes {count} inputs, not {len(values)}"))
        shapes = tuple(map(_shape, values, self._order))
        if not (fixed := self._fixed.get(shapes)):
            with self._lock:
                fixed = self._fixed[shapes] = self._fix(shapes)
                if len(self._fixed) > _REMEMBERED:
                    del self._fixed[next(iter(self._fixed))]
        return fixed

    def _fix(self, shapes: Sequence[Shape]) -> _Fixed:
        declared = {name: spec.shape for name, spec in self._inputs.items()}
        sizes = bind(declared, dict(zip(self._order, shapes, strict=True)))
        inputs, results = (_at(specs.values(), sizes) for specs in (self._inputs, self._outputs))
        fixed = _Fixed(self, inputs, results)
        if not self._admits(sizes, results):
            fixed._try, fixed._try_into = partial(_empties, inputs, results), lambda *arrays: ()
            return fixed
        admitted = (
            n
            for n, variant in enumerate(self._compiled.variants)
            if all(evaluate(size, sizes) <= limit for size, limit in variant.limits)
        )
        compiled, weights, code = self._loaded[next(admitted, -1)]()
        if isinstance(code, Runner):
            fixed._runner = code.at(sizes, inputs, results)
            fixed._try = fixed._runner.try_tensors
            return fixed
        executable = compiled.executable
        assert isinstance(executable, Executable)
        table = np.array([_int64(size, sizes) for size in executable.sizes], np.int64)
        # Arenas come in powers of two, so that sizes near each other share them.
        room = 1 << max(0, evaluate(executable.arena_bytes, sizes) - 1).bit_length()
        outputs = (*results, *compiled.outputs[len(results) :])
        executable = replace(executable, arena_bytes=room)
        compiled = replace(compiled, inputs=inputs, outputs=outputs, executable=executable)
        arenas = self._arenas.setdefault(room, [])
        fixed._try, fixed._try_into = self._entry(compiled, [*weights, table], code, arenas)
        return fixed

    def _admits(self, sizes: Sizes, results: Sequence[Spec]) -> bool:
        """False if there is nothing to compute, at sizes that the code cannot take."""
        unmet = [need for need in self._requirements if evaluate(need.margin, sizes) < 0]
        empty = all(0 in spec.shape for spec in results)
        for need in sorted(unmet, key=lambda need: need.excused_if_empty):
            if not (need.excused_if_empty and empty):
                values = ", ".join(f"{name} is {size}" for name, size in sizes.items())
                raise need.error(located(f"{need.reason}, and here {values}"))
        return not unmet


class _Quick:
    """Runs arrays whose shapes have been seen before."""

    def __init__(self, known: Mapping[tuple[Shape, ...], _Fixed]) -> None:
        self._known = known

    def __call__(self, *values: Any) -> Any:
        try:
            fixed = self._known[tuple([value.shape for value in values])]
        except (AttributeError, KeyError, TypeError):
            return NotImplemented
        return fixed._try(*values)


def _load(
    prepare: Callable[..., Sequence[NDArray]], compiled: Compiled, checks: Any, fallback: Fallback
) -> tuple[Compiled, Sequence[NDArray], Any]:
    weights = prepare(compiled.weights)
    if isinstance(compiled.executable, Executable):
        return compiled, weights, cache(partial(entry.load, compiled))
    checks = checks_of(compiled, checks)
    results = compiled.outputs[: len(compiled.outputs) - len(checks)]
    return compiled, weights, Runner(compiled, results, weights, checks, fallback.runner)


def _shape(value: Any, name: str) -> Shape:
    shape = getattr(value, "shape", () if isinstance(value, int | float) else None)
    if shape is None and (shape := shape_of(value, name)) is None:
        raise InvalidType(located(f"input {name!r} must be an array, not {type(value).__name__}"))
    return tuple(shape)


def _at(specs: Any, sizes: Sizes) -> tuple[Spec, ...]:
    return tuple(
        replace(spec, shape=tuple(max(0, evaluate(n, sizes)) for n in spec.shape)) for spec in specs
    )


def _int64(size: Extent, sizes: Sizes) -> int:
    """One too large to hold belongs to a buffer that could not be allocated, or to none in use."""
    return int(max(INT64_RANGE[0], min(evaluate(size, sizes), INT64_RANGE[1])))


def _empties(inputs: Sequence[Spec], results: Sequence[Spec], *values: Any) -> tuple[NDArray, ...]:
    for value, spec in zip(values, inputs, strict=True):
        if isinstance(value, np.ndarray):
            arguments.as_input(value, spec)
    return tuple(np.empty(spec.shape, spec.dtype) for spec in results)
