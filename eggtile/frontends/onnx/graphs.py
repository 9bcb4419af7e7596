"""Running a model's nodes on traced arrays: graphs, subgraphs and functions."""

import functools
import inspect
import itertools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from eggtile.errors import Error, InvalidValue, Unsupported, located, written_at
from eggtile.frontends.constants import snapshot
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import as_array, new_array
from eggtile.frontends.onnx import operators  # noqa: F401 (it fills the table)
from eggtile.frontends.onnx.files import ModelSource, type_of
from eggtile.frontends.onnx.known import SMALL, settled
from eggtile.frontends.onnx.obstacles import HIDDEN, Hidden, Obstacles, stand_ins
from eggtile.frontends.onnx.table import OPERATORS
from eggtile.ir import build
from eggtile.ir.limits import MAX_NESTING, MAX_NODES
from eggtile.ir.tensor import Tensor

_Attribute = onnx.AttributeProto
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)
_signature = functools.cache(inspect.signature)


@dataclass(frozen=True)
class Scope:
    """Where a node stands."""

    source: ModelSource
    opsets: Mapping[str, int]
    weights: dict[int, tuple[Any, Tensor]]  # by the id of a message, which is kept to hold that id
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    attributes: Mapping[str, Any] = field(default_factory=dict)  # of the function that it is in
    place: str = ""  # the node of the model that a schema's function stands for
    depth: int = 0
    steps: Iterator[int] = field(default_factory=itertools.count)  # that the whole model has run
    obstacles: Obstacles | None = None  # None where the first error is raised, as in a branch

    def constant(self, tensor: Any) -> Array:
        if id(tensor) not in self.weights:
            array = self.source.array(tensor)
            made = build.constant(array) if array.size > SMALL else snapshot(array)
            self.weights[id(tensor)] = tensor, made
        return new_array(self.weights[id(tensor)][1])


@dataclass(frozen=True)
class GraphFunction:
    """A graph as a function from its inputs to its outputs. It can read the values around it."""

    graph: Any
    outer: Scope

    def __call__(self, *inputs: Any) -> list[Any]:
        scope = replace(self.outer, values=self.outer.values.new_child())
        constants = initializers(self.graph)
        for name, tensor in constants.items():
            scope.values[name] = HIDDEN
            with scope.obstacles.noting() if scope.obstacles else nullcontext():
                scope.values[name] = scope.constant(tensor)
        names = [value.name for value in self.graph.input if value.name not in constants]
        if len(names) != len(inputs):
            raise InvalidValue(located(f"a graph takes {len(names)} inputs, not {len(inputs)}"))
        scope.values.update(zip(names, inputs, strict=True))
        return _run(self.graph.node, [value.name for value in self.graph.output], scope)


def initializers(graph: Any) -> dict[str, Any]:
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    return {tensor.name: tensor for tensor in graph.initializer} | sparse


def opsets(owner: Any) -> dict[str, int]:
    return {_domain(entry): entry.version for entry in owner.opset_import}


def _domain(message: Any) -> str:
    return "" if message.domain == "ai.onnx" else str(message.domain)


def _name(node: Any) -> str:
    return f"{_domain(node)}.{node.op_type}".removeprefix(".")


def _local(node: Any, model: Any) -> Any:
    key = (node.domain, node.op_type, node.overload)
    return next((f for f in model.functions if (f.domain, f.name, f.overload) == key), None)


def _schema(node: Any, versions: Mapping[str, int]) -> Any:
    """The operator's schema, if that defines it by other operators."""
    domain = _domain(node)
    try:
        schema: Any = onnx.defs.get_schema(node.op_type, versions.get(domain, 1), domain)
    except (onnx.defs.SchemaError, TypeError, UnicodeError):  # a damaged name need not be text
        return None
    return schema if schema.has_function or schema.has_context_dependent_function else None


def _is_defined(node: Any, versions: Mapping[str, int]) -> bool:
    return _name(node) in OPERATORS or bool(_schema(node, versions))


def unsupported(model: Any) -> Iterator[str]:
    """The operator of each node that cannot be imported, wherever in the model it is."""
    seen: set[tuple[str, ...]] = set()
    stack = [(model.graph.node, opsets(model))]
    while stack:
        nodes, versions = stack.pop()
        for node in nodes:
            stack += [(a.g.node, versions) for a in node.attribute if a.HasField("g")]
            if function := _local(node, model):
                if (key := (node.domain, node.op_type, node.overload)) not in seen:
                    seen.add(key)
                    stack.append((function.node, versions | opsets(function)))
            elif not _is_defined(node, versions):
                yield _name(node)


def _run(nodes: Iterable[Any], outputs: Sequence[str], scope: Scope) -> list[Any]:
    if scope.depth > MAX_NESTING:
        nested = f"graphs and functions are nested over {MAX_NESTING} deep"
        raise InvalidValue(located(f"a function calls itself, or {nested}"))
    scope = replace(scope, depth=scope.depth + 1)
    for node in nodes:
        label = node.name or f"{node.op_type}({next(iter(node.output), '')})"
        place = scope.place or f"{scope.source.name}:{label}"
        with written_at(place):
            try:
                _checked_step(node, scope, place)
            except (Error, Hidden) as error:
                if not scope.obstacles:
                    raise
                _go_past(node, error, scope, scope.obstacles)
    results = [_value(name, scope) for name in outputs]
    if not scope.obstacles and any(y is HIDDEN for y in results):
        raise Hidden
    return results


def _checked_step(node: Any, scope: Scope, place: str) -> None:
    try:
        _step(node, scope, place)
    except Error:
        raise
    except _MALFORMED as error:
        raise InvalidValue(located(f"this {node.op_type} is not valid: {error}")) from error


def _go_past(node: Any, error: Error | Hidden, scope: Scope, obstacles: Obstacles) -> None:
    inputs = [scope.values.get(name, HIDDEN) if name else None for name in node.input]
    if _local(node, scope.source.proto) or _is_defined(node, scope.opsets):  # else it is listed
        obstacles.note(error, inputs)
    declared = scope.source.declared if scope.depth == 1 else {}
    scope.values.update(stand_ins(node, inputs, scope.opsets.get(_domain(node), 1), declared))


def _value(name: str, scope: Scope) -> Any:
    if name and name not in scope.values:
        raise InvalidValue(located(f"{name!r} is used before any node, input or weight gives it"))
    return scope.values[name] if name else None


def _step(node: Any, scope: Scope, place: str) -> None:
    if next(scope.steps) >= MAX_NODES:
        many = (
            f"with functions and unrolled loops written out, the model has over {MAX_NODES:,} nodes"
        )
        raise Unsupported(located(f"{many}. Export a part, such as one step."))
    inputs = [_value(name, scope) for name in node.input]
    wanted = max((n + 1 for n, name in enumerate(node.output) if name), default=0)
    if function := _local(node, scope.source.proto):
        defaults = _attributes(function.attribute_proto, scope)
        results = _call(function, inputs, defaults | _attributes(node.attribute, scope), scope)
    elif _name(node) in OPERATORS and (made := _apply(node, inputs, wanted, scope)):
        results = made
    elif schema := _schema(node, scope.opsets):
        inner = replace(scope, place=place, weights={}, obstacles=None)
        results = _expand(node, schema, _visible(inputs), inner)
    else:
        raise Unsupported(located(f"it needs the operator {_name(node)}, which is not supported"))
    if len(results) < wanted:
        raise Unsupported(located(f"{node.op_type} gives {len(results)} outputs, not {wanted}"))
    scope.values.update((name, y) for name, y in zip(node.output, results, strict=False) if name)


def _visible(inputs: list[Any]) -> list[Any]:
    if any(x is HIDDEN for x in inputs):
        raise Hidden
    return inputs


def _apply(node: Any, inputs: list[Any], wanted: int, scope: Scope) -> list[Any]:
    function = OPERATORS[_name(node)]
    signature, given = _signature(function), _attributes(node.attribute, scope)
    given.pop("consumed_inputs", None)  # a hint about memory, in the first opsets
    told = {"opset": scope.opsets.get(_domain(node), 1), "outputs": wanted}
    given |= {name: value for name, value in told.items() if name in signature.parameters}
    try:
        signature.bind(*inputs, **given)
    except TypeError as error:
        raise Unsupported(located(f"{node.op_type} cannot be imported so: {error}")) from None
    made = function(*_visible(inputs), **given)
    if made is NotImplemented:
        return []
    results = made if isinstance(made, tuple) else (made,)
    arrays = Array | np.ndarray | np.generic
    return [settled(as_array(y)) if isinstance(y, arrays) else y for y in results]


def _attributes(attributes: Iterable[Any], scope: Scope) -> dict[str, Any]:
    found = {}
    for a in attributes:
        if not a.ref_attr_name:
            found[a.name] = _attribute(a, scope)
        elif a.ref_attr_name in scope.attributes:
            found[a.name] = scope.attributes[a.ref_attr_name]
    return found


def _attribute(attribute: Any, scope: Scope) -> Any:
    value = helper.get_attribute_value(attribute)
    match attribute.type:
        case _Attribute.STRING:
            return value.decode()
        case _Attribute.STRINGS:
            return [text.decode() for text in value]
        case _Attribute.TENSOR | _Attribute.SPARSE_TENSOR:
            return scope.constant(value)
        case _Attribute.GRAPH:
            return GraphFunction(value, replace(scope, obstacles=None))
    return value


def _call(function: Any, inputs: list[Any], attributes: dict[str, Any], scope: Scope) -> list[Any]:
    given = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
    versions = {**scope.opsets, **opsets(function)}
    inner = replace(scope, opsets=versions, values=ChainMap(given), attributes=attributes)
    # Some schemas name an optional output that their body gives only when it is asked for.
    made = {*given, *(name for node in function.node for name in node.output)}
    return _run(function.node, [name if name in made else "" for name in function.output], inner)


def _expand(node: Any, schema: Any, inputs: list[Any], scope: Scope) -> list[Any]:
    """Run the body that the standard gives for an operator."""
    declared = [a.default_value for a in schema.attributes.values() if a.default_value.type]
    attributes = _attributes(declared, scope) | _attributes(node.attribute, scope)
    dependent = schema.has_context_dependent_function
    versions = (
        schema.context_dependent_function_opset_versions
        if dependent
        else schema.function_opset_versions
    )
    opset = scope.opsets.get(_domain(node), 1)
    version = max((v for v in versions if v <= opset), default=min(versions))
    if dependent:
        own = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
        for a in node.attribute:
            if not a.ref_attr_name:
                own.attribute.append(a)
            elif a.name in attributes:
                own.attribute.append(helper.make_attribute(a.name, attributes[a.name]))
        types = [type_of(x).SerializeToString() for x in inputs]
        body = schema.get_context_dependent_function_with_opset_version(
            version, own.SerializeToString(), types
        )
    else:
        body = schema.get_function_with_opset_version(version)
    function = onnx.FunctionProto.FromString(body)
    if not function.node:
        raise Unsupported(located(f"{node.op_type} is not defined for these inputs and attributes"))
    return _call(function, inputs, attributes, scope)
