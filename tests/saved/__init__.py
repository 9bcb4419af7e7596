"""Files that earlier releases saved, and what each must compute. Never change or remove one.

To add one, add it to `SAMPLES` and run `python -m tests.saved`, which writes what is missing.
"""

from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

FOLDER = Path(__file__).parent

W = (np.arange(6 * 20, dtype="float32").reshape(6, 20) % 7 - 3) / 8
TABLE = np.arange(15).reshape(5, 3).astype(bfloat16)
X = np.arange(24, dtype="float32").reshape(4, 6) / 8


def layer(x):
    return np.log(np.exp(np.maximum(x @ W + W[0], 0)))


def every_operation(x, i):
    joined = np.concatenate([x[::-1, 1:4], np.pad(x, 1)[:, :3]]).T.reshape(-1)
    return {
        "é": np.cumsum(joined * np.float32(-0.5)) + np.arange(30, dtype="int32"),
        "rows": np.take(x[:, :3].astype(bfloat16) + TABLE[:4], i, axis=0).astype("float32"),
        "any": (x @ W).max(1) > 0.5,
    }


def scatters(x, i):
    x = x.copy()
    np.add.at(x, i, x[:3] * 2)
    x[:, i] = 7
    return (x,)


def varying(x):
    return (x @ W).mean(0), x.max(0), x[1:].reshape(-1)


# The function, its inputs, their shapes where those are named, and the options.
SAMPLES = {
    "1-layer": (
        layer,
        {"x": X},
        {},
        {
            "target": "x86-64-v3,cores=3",
            "rules": "own.egg",
            "force": "undo",
            "disable": "pack",
            "math": "fast",
            "threads": 2,
        },
    ),
    "1-operations": (every_operation, {"x": X, "i": np.array([3, -1])}, {}, {"math": "exact"}),
    "1-gpu": (layer, {"x": X}, {}, {"target": "cuda-sm80"}),
    "1-dimensions": (varying, {"x": X}, {"x": ("n", 6)}, {}),
    "2-scatter": (scatters, {"x": X, "i": np.array([3, 0, -1])}, {}, {"target": "x86-64-v2"}),
}
