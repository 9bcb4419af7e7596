"""The models, their inputs, and how each peer runs them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Call = Callable[[], Any]
Calls = Callable[[str], Call]  # for each case


@dataclass(frozen=True)
class Model:
    """`load(peer, threads, folder)` reads the weights. It gives their bytes, and what compiles."""

    name: str
    peers: tuple[str, ...]  # the first is the reference for results
    cases: tuple[str, ...]
    load: Callable[[str, int, Path], tuple[int, Callable[[], Calls]]]
    prepare: Callable[[Path], object] | None = None
    tolerance: float = 1e-4  # as a share of the largest result


def _shape(case: str) -> tuple[int, ...]:
    return tuple(map(int, case.split()[-1].split("x")))


def _tokens(case: str) -> np.ndarray:
    return np.random.default_rng(0).integers(1000, 30000, _shape(case))


def _images(case: str) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(_shape(case), "float32")


def _onnx(path: Path, feeds: Callable[[str], dict], peer: str, threads: int) -> Any:
    def calls() -> Calls:
        if peer == "eggtile":
            import eggtile as et

            program = et.optimize(et.from_onnx(path))
            return lambda case: lambda given=feeds(case): next(iter(program(given).values()))  # noqa: B008
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda case: lambda given=feeds(case): session.run(None, given)[0]  # noqa: B008

    return path.stat().st_size, calls


def _minilm_file(folder: Path) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def _minilm(peer: str, threads: int, folder: Path) -> Any:
    def feeds(case: str) -> dict:
        ids = _tokens(case)
        mask = np.ones_like(ids)
        mask[1::2, ids.shape[1] * 3 // 4 :] = 0
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}

    return _onnx(_minilm_file(folder), feeds, peer, threads)


def _piper_file(folder: Path) -> Path:
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return Path(hf_hub_download("rhasspy/piper-voices", voice))


def _piper(peer: str, threads: int, folder: Path) -> Any:
    def feeds(case: str) -> dict:
        batch, count = _shape(case)
        ids = np.random.default_rng(0).integers(14, 120, (batch, count))
        ids[:, 1::2] = 0  # Piper puts a blank after each phoneme
        lengths = count - np.arange(batch) % 2 * (count // 4)
        no_noise = np.array([0, 1, 0], "float32")  # the second scale is that of the durations
        return {"input": ids, "input_lengths": lengths, "scales": no_noise}

    return _onnx(_piper_file(folder), feeds, peer, threads)


def _resnet() -> Any:
    from bench.models.resnet import pretrained

    return pretrained()


def _export_resnet(folder: Path) -> None:
    import torch

    for batch in 1, 8:
        x, path = torch.zeros(batch, 3, 224, 224), folder / f"resnet18-{batch}.onnx"
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(_resnet(), (x,), path, input_names=["image"], dynamo=False)


def _resnet_onnx(batch: int) -> Model:
    def load(peer: str, threads: int, folder: Path) -> Any:
        path = folder / f"resnet18-{batch}.onnx"
        return _onnx(path, lambda case: {"image": _images(case)}, peer, threads)

    peers, case = ("onnxruntime", "eggtile"), f"{batch}x3x224x224"
    return Model(f"resnet18-onnx-{batch}", peers, (case,), load, _export_resnet)


def _torch(module: Any, calls: Callable[[Any, str], Call], peer: str, threads: int) -> Any:
    """Both compilers freeze the weights."""
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    torch._inductor.config.freezing = True
    compiled = {
        "torch": lambda: module,
        "inductor": lambda: torch.compile(module),
        "eggtile": lambda: torch.compile(module, backend="eggtile", options={"freeze": True}),
    }[peer]

    def start() -> Calls:
        forward = compiled()
        return lambda case: calls(forward, case)

    return sum(p.nbytes for p in module.parameters()), start


def _resnet_torch(peer: str, threads: int, folder: Path) -> Any:
    import torch

    def calls(forward: Any, case: str) -> Call:
        x = torch.from_numpy(_images(case))
        return lambda: forward(x).numpy()

    return _torch(_resnet(), calls, peer, threads)


def _distilgpt2(peer: str, threads: int, folder: Path) -> Any:
    import torch
    from transformers import AutoModelForCausalLM

    module = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()

    def calls(forward: Any, case: str) -> Call:
        ids = torch.from_numpy(_tokens(case))
        if case.startswith("prompt"):
            return lambda: forward(ids, use_cache=True, logits_to_keep=1).logits.numpy()
        cache = module(ids[:, :-3], use_cache=True).past_key_values
        for n in -3, -2:  # the cache grows, so a compiler is shown that it does
            forward(ids[:, n : n + 1], past_key_values=cache, use_cache=True)
        kept = [(layer.keys, layer.values) for layer in cache.layers]

        def step() -> Any:
            for layer, before in zip(cache.layers, kept, strict=True):
                layer.keys, layer.values = before
            return forward(ids[:, -1:], past_key_values=cache, use_cache=True).logits.numpy()

        return step

    return _torch(module, calls, peer, threads)


_TORCH = ("torch", "inductor", "eggtile")
MODELS = {
    model.name: model
    for model in (
        Model(
            "minilm",
            ("onnxruntime", "eggtile"),
            ("1x16", "1x48", "1x128", "4x32", "8x64", "32x16", "8x128", "32x128"),
            _minilm,
            _minilm_file,
        ),
        Model(
            "piper",
            ("onnxruntime", "eggtile"),
            ("1x16", "1x48", "1x128", "1x400", "4x64"),
            _piper,
            _piper_file,
            tolerance=1e-3,  # in float32, both peers are about 1e-4 from the result in float64
        ),
        _resnet_onnx(1),
        _resnet_onnx(8),
        Model("resnet18-torch", _TORCH, ("1x3x224x224",), _resnet_torch),
        Model("distilgpt2", _TORCH, ("prompt 1x64", "step after 1x64"), _distilgpt2),
    )
}
