"""Small models in ONNX's text form, and ways to run them."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import eggtile as et
from eggtile.frontends import trace_expression
from eggtile.ir import binding, dims, interpret
from eggtile.ir.signature import PASSED
from tests.frontends.numpy.resized import at_sizes


def model(text, opset=18, **weights):
    made = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]> {text}')
    made.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return made


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def interpreted(outputs, inputs):
    """What a program would give, without the wait. The sizes have to be ones that it takes."""
    traced = trace_expression(outputs)
    declared = {t.op.name: t.shape for t in traced.graph.inputs}
    sizes = binding.bind(declared, {name: inputs[name].shape for name in declared})
    for requirement in traced.requirements:
        assert dims.evaluate(requirement.margin, sizes) >= 0, requirement.reason
    results = interpret.evaluate(at_sizes(traced.graph, sizes).outputs, inputs)
    for fault, witness in zip(traced.checks, results[len(outputs) :], strict=True):
        if witness != PASSED:
            raise dims.error_for(fault.kind)(fault.before)
    return results[: len(outputs)]


def same(got, want):
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, strict=True)


def check(proto, *calls):
    """One import agrees with onnx's evaluator for each mapping of inputs."""
    outputs = et.from_onnx(proto)
    for inputs in calls:
        same(interpreted(outputs, inputs), ReferenceEvaluator(proto).run(None, inputs))
    return outputs
