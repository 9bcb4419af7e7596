"""Each peer's form of a case, as a function of PyTorch tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional as nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.gpu.cases import Case
from bench.results import OURS
from bench.suite import as_arrays
from bench.torch_forms import FUSED, XP, in_torch_layout

Form = Callable[..., Any]

BACK_ENDS = {"flash": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}
FORMS = FUSED | {
    "matmul_bf16": torch.matmul,
    "linear_gelu_bf16": lambda x, w, b: nn.gelu(torch.addmm(b, x, w)),
    "softmax_bf16": FUSED["softmax"],
    "add_layer_norm_bf16": FUSED["add_layer_norm"],
    "rms_linear_bf16": lambda x, gain, w: nn.rms_norm(x, gain.shape, gain, 1e-5) @ w,
    "swiglu_bf16": lambda x, gate, up, down: (nn.silu(x @ gate) * (x @ up)) @ down,
    "attention_bf16": FUSED["attention"],
}


def eager(case: Case) -> Form:
    """The case in PyTorch, with its fused calls, for any float dtype."""
    return FORMS.get(case.workload.name) or partial(case.workload.fn, XP)


def form(case: Case, peer: str, device: str) -> Form:
    if peer == OURS:
        return case.jit("cuda" if device == "cuda" else "host")
    plain = eager(case)
    if peer == "inductor":
        torch.compiler.reset()
        return torch.compile(lambda *xs: plain(*xs), fullgraph=True, dynamic=False)
    if peer in BACK_ENDS:

        def pinned(*tensors: torch.Tensor) -> Any:
            with sdpa_kernel(BACK_ENDS[peer]):
                return plain(*tensors)

        return pinned
    return plain


def arguments(case: Case, peer: str, tensors: Sequence[torch.Tensor]) -> list[Any]:
    """`tensors` as `peer` likes them, so that no conversion is timed."""
    if peer == OURS:
        return [t if t.is_cuda else to_numpy(t, case.dtype) for t in tensors]
    count = len(case.workload.inputs)
    return [*tensors[:count], *map(in_torch_layout, tensors[count:])]


def to_numpy(tensor: torch.Tensor, dtype: np.dtype) -> np.ndarray:
    return tensor.view(torch.uint8).numpy().view(dtype)  # bfloat16 crosses only as bytes.


def as_tensors(results: Any) -> list[torch.Tensor]:
    """One result or several, from any peer, as a list of tensors."""
    results = list(results) if isinstance(results, tuple | list) else [results]
    if all(isinstance(result, torch.Tensor) for result in results):
        return results
    return [
        torch.from_numpy(a.copy().view(np.uint8)).view(getattr(torch, a.dtype.name))
        for a in as_arrays(results)
    ]
