"""`torch.compile(module, backend="eggtile")`.

AOTAutograd hands over a graph of ATen operators, under the options that `settings.py` has checked.

    assembly.py   one function for the graph, of compiled subgraphs and PyTorch's own calls
    cutting.py    which nodes go in which subgraph
    subgraphs.py  a subgraph's programs, compiled when it is called
    freezing.py   its weights as constants, which `sharing.py` packs once for all programs
    calling.py    tensors to a program and back
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from eggtile.errors import Error
from eggtile.frontends.torch.decompositions import decompositions
from eggtile.frontends.torch.tracing import Subgraph
from eggtile.program import Program
from eggtile.torch_backend.assembly import AotGraph, assemble
from eggtile.torch_backend.settings import TorchSettings
from eggtile.torch_backend.subgraphs import PROGRAMS

__all__ = ["backend", "programs"]


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile` calls. `options` are those of `eggtile.optimize`, and "freeze"."""
    try:
        settings = TorchSettings(options or {}, mode)
    except Error as error:  # raised here, dynamo would wrap it in an error of its own
        return partial(_fail, error)
    compiled: Callable[..., Any] = aot_autograd(
        inference_compiler=partial(_compile, settings, settings.freeze),
        fw_compiler=partial(_compile_for_training, settings),
        bw_compiler=partial(_compile, settings, False),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
    )(graph, example_inputs)
    return compiled


def programs() -> list[Program]:
    """The programs that `torch.compile` has made and still holds, oldest first."""
    return list(PROGRAMS.values())


def _fail(error: Error, *args: object) -> NoReturn:
    raise error


def _compile_for_training(settings: TorchSettings, module: Any, example_inputs: Any) -> Any:
    if settings.freeze:
        warnings.warn(
            "eggtile does not freeze weights while gradients are recorded. "
            "Call the module under torch.no_grad().",
            stacklevel=1,
        )
    return _compile(settings, False, module, example_inputs)


def _compile(settings: TorchSettings, freeze: bool, module: Any, example_inputs: Any) -> Any:
    *nodes, output = module.graph.nodes
    inputs = [node for node in nodes if node.op == "placeholder"]
    frozen = {node for node in nodes if node.op == "get_attr"}
    if freeze:
        facts: Any = torch._guards.TracingContext.get().fw_metadata
        static = facts.static_input_indices  # parameters and buffers
        frozen |= {inputs[i] for i in static if not facts.input_info[i].mutates_data}
    others = tuple(node for node in nodes if node.op != "placeholder")
    subgraph = Subgraph(tuple(inputs), others, tuple(output.args[0]))
    run = assemble(AotGraph(module, settings, frozenset(frozen)), subgraph, {})

    def boxed(args: list[Any]) -> Any:
        return run(*args)

    boxed._boxed_call = True  # type: ignore[attr-defined]
    return boxed
