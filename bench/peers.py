"""How each library runs a workload, given every advantage that its users would give it.

Weights are constants, and inputs are already in the library's own array type. A library is
imported only in the process that times it.
"""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.suite import Workload

Call = Callable[[], Any]
Compile = Callable[[], Call]


@dataclass(frozen=True)
class Peer:
    """`prepare(workload, threads)` does the imports and makes the data.

    It returns a function that compiles, which in turn returns the call to be timed.
    """

    label: str
    packages: tuple[str, ...]
    prepare: Callable[[Workload, int], Compile]


def _numpy(workload: Workload, threads: int) -> Compile:
    inputs, weights = workload.data()
    return lambda: lambda: workload.fn(np, *inputs, *weights)


def _torch(workload: Workload, threads: int) -> Compile:
    module, inputs = _torch_module(workload, threads)
    return lambda: lambda: module.forward(*inputs)


def _inductor(workload: Workload, threads: int) -> Compile:
    import torch

    module, inputs = _torch_module(workload, threads)
    torch.compiler.reset()

    def compile_() -> Call:
        compiled = torch.compile(module, fullgraph=True, dynamic=False, options={"freezing": True})
        compiled(*inputs)  # It compiles at the first call.
        return lambda: compiled(*inputs)

    return compile_


def _torch_module(workload: Workload, threads: int) -> tuple[Any, tuple[Any, ...]]:
    import torch

    from bench.torch_forms import Module

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    inputs, weights = workload.data()
    return Module(workload, weights), tuple(map(torch.tensor, inputs))


def _xla(workload: Workload, threads: int) -> Compile:
    import jax

    jax.config.update("jax_enable_x64", True)
    inputs, weights = jax.block_until_ready(jax.device_put(workload.data()))

    def strided_conv(xp, x, w):  # jax.numpy has no sliding windows.
        layouts = ("NCHW", "HWIO", "NCHW")
        return jax.lax.conv_general_dilated(x, w, (2, 2), "VALID", dimension_numbers=layouts)

    fn = strided_conv if workload.name == "strided_conv" else workload.fn

    def compile_() -> Call:
        compiled = jax.jit(lambda *xs: fn(jax.numpy, *xs, *weights)).lower(*inputs).compile()
        return lambda: jax.block_until_ready(compiled(*inputs))

    return compile_


def _onnxruntime(workload: Workload, threads: int) -> Compile:
    import onnxruntime as ort
    import torch

    module, inputs = _torch_module(workload, threads=1)
    model = io.BytesIO()
    # The newer exporter rounds float64 scalars to float32, and its graphs run no faster.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, inputs, model, input_names=list(workload.inputs), opset_version=20, dynamo=False
        )
    feeds = {name: x.numpy() for name, x in zip(workload.inputs, inputs, strict=True)}
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 3

    def compile_() -> Call:
        session = ort.InferenceSession(model.getvalue(), options, ["CPUExecutionProvider"])
        return lambda: session.run(None, feeds)

    return compile_


def _eggtile(workload: Workload, threads: int) -> Compile:
    from eggtile import constant, optimize, tensor

    inputs, weights = workload.data()
    weights = [constant(w) for w in weights]
    feeds = dict(zip(workload.inputs, inputs, strict=True))

    def compile_() -> Call:
        tensors = [tensor(name, x.shape, workload.dtype) for name, x in feeds.items()]
        program = optimize(workload.fn(np, *tensors, *weights))
        return lambda: program(**feeds)

    return compile_


PEERS = {
    "numpy": Peer("NumPy", ("numpy",), _numpy),
    "torch": Peer("PyTorch", ("torch",), _torch),
    "inductor": Peer("torch.compile", ("torch",), _inductor),
    "xla": Peer("XLA", ("jax",), _xla),
    "onnxruntime": Peer("ONNX Runtime", ("onnxruntime",), _onnxruntime),
    "eggtile": Peer("eggtile", ("egglog", "llvmlite"), _eggtile),
}
