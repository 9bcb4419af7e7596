"""What is measured inside one peer's process."""

import importlib
import time
from pathlib import Path

import numpy as np

from bench.models.zoo import MODELS
from bench.results import OURS
from bench.runner import Runner, memory, reset_peak_memory

_LIBRARIES = {"onnxruntime": ["onnxruntime"], OURS: ["eggtile", "onnx"]}
_TORCH = [
    "torch._inductor.config",
    "torch._dynamo",
    "transformers.models.gpt2.modeling_gpt2",
]


class ModelRunner(Runner):
    def __init__(self, name: str, peer: str, threads: int, folder: Path) -> None:
        super().__init__(peer, threads)
        self.name, self.folder, self.seconds = name, folder, 0.0

    def prepare(self) -> None:
        if prepare := MODELS[self.name].prepare:
            prepare(self.folder)

    def start(self) -> None:
        """Imports and reading a module's weights are not timed. Reading an ONNX file is."""
        model = MODELS[self.name]
        for library in _TORCH if "torch" in model.peers else _LIBRARIES[self.peer]:
            importlib.import_module(library)
        self.before = reset_peak_memory()
        self.weights, start = model.load(self.peer, self.threads, self.folder)
        began = time.perf_counter()
        self.calls = start()
        self.seconds += time.perf_counter() - began

    def select(self, case: str) -> np.ndarray:
        began = time.perf_counter()
        self.call = self.calls(case)
        result = self.call()
        middle = time.perf_counter()
        self.call()
        self.seconds += 2 * middle - began - time.perf_counter()
        return result

    def costs(self) -> tuple[float, int, int]:
        """Seconds of compiling, the most that the process has grown by, and the weights' bytes."""
        return self.seconds, memory("VmHWM") - self.before, self.weights
