"""ONNX Runtime as the reference. A step is one node or a few, in ONNX's text form."""

from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as errors

import eggtile as et
from eggtile.errors import InvalidValue, Unsupported
from fuzz.numpy.generator import called
from fuzz.onnx.table import DRAWS
from fuzz.programs.bounds import FORMULA
from fuzz.programs.generator import Generator
from fuzz.programs.values import Rejected, require

_OPSETS = (26, 21)  # its random operators stop at the second
_REFUSALS = (
    *(errors.Fail, errors.InvalidArgument, errors.InvalidGraph),
    *(errors.NotImplemented, errors.RuntimeException),
)
_PLAIN = onnxruntime.SessionOptions()
_PLAIN.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
_PLAIN.intra_op_num_threads, _PLAIN.log_severity_level = 1, 4


def _model(lines, inputs, constants, results, opset=_OPSETS[0]):
    """`inputs` maps each to its shape."""
    header = f'<ir_version: 10, opset_import: ["": {opset}]>'
    nodes = " ".join(lines).replace(";", "")
    model = onnx.parser.parse_model(f"{header} g () => ({', '.join(results)}) {{ {nodes} }}")
    for x, shape in inputs.items():
        shape = [n if isinstance(n, int) else str(n) for n in shape]
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(x.name, code, shape))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(c.array, c.name) for c in constants)
    return model


class Graphs(Generator):
    DTYPES = ("float32", "float32", "float64", "float16", "int64", "int32", "uint8", "bool")
    CONSTANTS, IMAGES, SIGNED_ZEROS = 0.5, 0.55, False
    SIZES = (1, 2, 3, 5, 7, 8, 9, 16, 17, 33, 40, 65)
    REFUSALS = (Unsupported, InvalidValue)  # it pools by windows that do not fit, for one
    LENGTHS = (2, 3, 6)
    draws = DRAWS

    def reference(self, line, name, operands):
        require(all(x.size for x in operands))  # it differs from the standard on empty tensors

        def run(arrays):
            given = zip(operands, arrays, strict=True)
            try:
                return session.run(None, {x.name: np.array(a, x.dtype) for x, a in given})[0]
            except _REFUSALS:
                raise Rejected from None

        for opset in _OPSETS:
            model = _model([line], {x: x.shape for x in operands}, [], [name], opset)
            with suppress(*_REFUSALS):
                session = onnxruntime.InferenceSession(model.SerializeToString(), _PLAIN)
                return run
        raise Rejected

    def judged(self, law, *rest):
        step = super().judged(law, *rest)
        if law == FORMULA and (value := step.value).dtype == np.float64:
            # Attributes are float32, and some operators may work in that.
            value.error += 1e-6 * abs(value.array).max(initial=0)
        if "FT<" in step.line:  # its transforms are rough unless the length is a power of 2
            step.value.error += 1e-4 * abs(step.value.array).max(initial=0)
        return step

    def compiled(self, program, options):
        lines, results = [step.line for step in program.steps], [v.name for v in program.results]
        inputs = {x: x.declared or x.shape for x in program.inputs}
        model = _model(lines, inputs, program.constants, results)
        return called(et.optimize(dict(et.from_onnx(model)), **options))

    # For the table

    def ints(self, *values):
        return self.constant(np.array(values, "int64"))

    def integer(self, value):
        return self.constant(np.int64(value))

    def code(self):
        return onnx.helper.np_dtype_to_tensor_dtype(self.one(*self.dtypes))

    def bit(self):
        return int(self.flag())

    def ranged(self, shape, dtype, low, high, constant=None):
        def draw(shape, sizes):
            return self.rng.uniform(low, high, shape).astype(dtype)

        return self.leaf(shape, None, constant, draw)

    def datum(self, low, high, shape=(1,)):
        """An input that decides a shape."""
        return self.leaf(shape, None, False, lambda s, _: self.rng.integers(low, high, s))

    def octets(self, x):
        return x if x.dtype == "uint8" else self.ranged(x.shape, "uint8", 0, 256, constant=False)

    def window(self, x, dilations=(1, 1, 2), pads=(0, 1), ceils=False):
        """The attributes of a convolution or a pooling, but for its kernel's shape. One that
        `ceils` is never VALID, where ONNX Runtime departs from the specification's shape."""
        strides = f"strides={self.each(x, 1, 1, 2, 3)}"
        if self.chance(0.15):
            mode = self.one("SAME_UPPER", "SAME_LOWER", "SAME_UPPER" if ceils else "VALID")
            return f'{strides}, auto_pad="{mode}"'
        pads = self.each(x, *pads) + self.each(x, *pads)
        return f"{strides}, pads={pads}, dilations={self.each(x, *dilations)}"

    def groups(self, x):
        require(x.ndim > 2 and x.size)
        return self.one(1, 1, 1, x.shape[1], 1 + (x.shape[1] % 2 == 0))
