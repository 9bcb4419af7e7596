"""The `onnx.backend` interface. Keywords are the options of `optimize`.

A model is compiled once for all sizes if it can be. Otherwise there is a program for each
combination of shapes, and of the values of those inputs that decide an axis or the like. The last
resort is to compile for the values of those that decide a shape, too.
"""

# ruff: noqa: E402

import copy
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from eggtile.errors import Error, InvalidType, InvalidValue, Unsupported, located
from eggtile.frontends import trace_expression
from eggtile.frontends.onnx import require_onnx
from eggtile.ir.dtypes import NDArray
from eggtile.options import Options
from eggtile.process import forks
from eggtile.program import Program, compile_traced
from eggtile.runtime import arguments
from eggtile.runtime.compiled import Spec
from eggtile.targets import Target

require_onnx()

import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from eggtile.frontends.onnx.known import NeedsInputs
from eggtile.frontends.onnx.model import Model

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_TARGETS = {"CPU": "host", "CPU:0": "host", "CUDA": "cuda", "CUDA:0": "cuda"}
_KEPT = 16  # programs for particular shapes and values


class _Prepared(BackendRep):
    def __init__(self, model: Model, options: Options) -> None:
        self._model, self._options = model, options
        self._results = namedtupledict("Outputs", model.outputs)
        self._programs: OrderedDict[Hashable, Program | Error] = OrderedDict()
        self._lock = forks.lock()
        # The inputs that are compiled in, without and with those that decide a shape.
        self._deciding = {False: frozenset[str](), True: frozenset[str]()}
        outputs = _for_all_calls(model)
        self._general = None if outputs is None else self._compile(outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name. It takes a sequence, a mapping or one array."""
        if kwargs:
            raise InvalidType(located(f"run takes no {min(kwargs)!r}. Give options to prepare."))
        results = self._results_for(self._arrays(inputs))
        return self._results(*(np.asarray(results[name]) for name in self._model.outputs))

    def _results_for(self, given: Mapping[str, NDArray]) -> Any:
        """A program may refuse sizes at which extents broadcast, or slices are clamped."""
        if self._general:
            with suppress(InvalidValue):
                return self._general(given)
        if self._model.dimensions or not self._general:
            with suppress(InvalidValue, Unsupported):
                return self._run_special(given, by_value=False)
        return self._run_special(given, by_value=True)

    def _run_special(self, given: Mapping[str, NDArray], by_value: bool) -> Any:
        with self._lock:
            program = self._special(given, by_value)
        if isinstance(program, Error):
            raise copy.copy(program)
        return program({name: given[name] for name in program.inputs})

    def _arrays(self, inputs: Any) -> dict[str, NDArray]:
        declared = self._model.inputs
        if isinstance(inputs, Mapping):
            inputs = arguments.in_order("input", inputs, declared)
        elif not isinstance(inputs, Sequence):
            inputs = [inputs]
        if len(inputs) != len(declared):
            raise InvalidType(located(f"the model takes {len(declared)} inputs, not {len(inputs)}"))
        given = {}
        for (name, wanted), x in zip(declared.items(), inputs, strict=True):
            shape = tuple(getattr(x, "shape", ()))
            given[name] = arguments.as_input(x, Spec(name, shape, wanted.dtype))
            self._model.check(name, shape)
        return given

    def _special(self, given: Mapping[str, NDArray], by_value: bool) -> Program | Error:
        shapes = {name: x.shape for name, x in given.items()}
        while True:
            fixed = {name: x for name, x in given.items() if name in self._deciding[by_value]}
            key = (by_value, *shapes.values(), *((name, x.tobytes()) for name, x in fixed.items()))
            if key in self._programs:
                break
            try:
                self._programs[key] = self._compile(self._model.trace_with(shapes, fixed, by_value))
            except NeedsInputs as need:
                self._deciding[by_value] |= need.inputs
            except (InvalidValue, Unsupported) as error:
                self._programs[key] = copy.copy(error)  # without the frames of its traceback
        self._programs.move_to_end(key)
        if len(self._programs) > _KEPT:
            self._programs.popitem(last=False)
        return self._programs[key]

    def _compile(self, outputs: Mapping[str, Any]) -> Program:
        return compile_traced(trace_expression(outputs), self._options)


def _for_all_calls(model: Model) -> Mapping[str, Any] | None:
    """The outputs, or None if knowing a call's shapes or values might make them possible."""
    try:
        return model.trace()
    except Error as error:
        shapeless = any(declared.shape is None for declared in model.inputs.values())
        if isinstance(error, NeedsInputs) or model.dimensions or shapeless or _needs_values(model):
            return None
        raise


def _needs_values(model: Model) -> bool:
    """Whether the value of some input decides a shape."""
    try:
        model.trace_with(model.shapes(None), {}, by_value=True)
    except Error as error:
        return isinstance(error, NeedsInputs)
    return False


def supports_device(device: str) -> bool:
    """Whether models can run here on "CPU" or on "CUDA"."""
    try:
        return device in _TARGETS and bool(Target(_TARGETS[device]))
    except Error:
        return False


def is_compatible(model: Any, device: str = "CPU", **options: Any) -> bool:
    """Whether the device is there and, as far as shows before a call, the model imports."""
    try:
        _for_all_calls(Model(model))
    except Error:
        return False
    return supports_device(device)


def prepare(model: Any, device: str = "CPU", **options: Any) -> BackendRep:
    """Compile a `ModelProto`, or the model at a path, for calls of `.run(inputs)`."""
    if device not in _TARGETS:
        raise InvalidValue(located(f'the device is "CPU" or "CUDA", not {device!r}'))
    # onnx's test runner passes a test's tolerances along with the options.
    options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
    return _Prepared(Model(model), Options(options.pop("target", _TARGETS[device]), **options))


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: Any,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Any = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Run one `NodeProto`. The outputs' types follow from it, so `outputs_info` is not needed."""
    names = [name for name in node.input if name]
    if not isinstance(inputs, Mapping):
        if len(inputs) != len(names):
            raise InvalidType(located(f"the node takes {len(names)} inputs, not {len(inputs)}"))
        inputs = dict(zip(names, inputs, strict=True))
    given = {name: np.asarray(x) for name, x in inputs.items()}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in given.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    version = onnx.defs.onnx_opset_version() if opset_version is None else opset_version
    opsets = [helper.make_opsetid(node.domain, version)]
    model = helper.make_model(
        helper.make_graph([node], "node", declared, outputs), opset_imports=opsets
    )
    return run_model(model, given, device, **options)
