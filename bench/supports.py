"""Masked, triangular and symmetric work, each raced against the whole of it and against a peer.

python -m bench.supports [name ...]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.linalg.blas import strmm

import eggtile as et

N, HEADS, DEPTH, WINDOW = 2048, 4, 64, 256
ROUNDS = 15
SETTLE = 0.15  # seconds, for another library's threads to stop spinning


class Case(NamedTuple):
    whole: Callable[..., Any]
    part: Callable[..., Any]
    target: float  # the most of the whole's time that the part may take
    peer: Callable[..., Any] | None = None


def attention(masked: Callable[[Any], Any]) -> Callable[..., Any]:
    def attend(q: Any, k: Any, v: Any) -> Any:
        scores = masked(q @ k.swapaxes(-1, -2) / DEPTH**0.5)
        e = np.exp(scores - scores.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True) @ v

    return attend


def is_causal(*arrays: Any) -> Any:
    tensors = (torch.from_numpy(x)[None] for x in arrays)
    return torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True)[0].numpy()


CAUSAL = np.tri(N, dtype=bool)
BAND = CAUSAL & ~np.tri(N, k=-WINDOW, dtype=bool)
UNMASKED = attention(lambda s: s)
ATTENTION = {
    "causal": Case(UNMASKED, attention(lambda s: np.where(CAUSAL, s, -np.inf)), 0.6, is_causal),
    "causal, by -1e9": Case(
        UNMASKED, attention(lambda s: s - ~CAUSAL * np.float32(1e9)), 0.6, is_causal
    ),
    "window": Case(UNMASKED, attention(lambda s: np.where(BAND, s, -np.inf)), 1.5 * WINDOW / N),
}
PRODUCTS = {
    "tril(a) @ b": Case(
        np.matmul, lambda a, b: np.tril(a) @ b, 0.65, lambda a, b: strmm(1, a.T, b.T, side=1).T
    ),
    "a @ a.T": Case(lambda a, b: a @ b.T, lambda a, b: a @ a.T, 0.65, lambda a, b: a @ a.T),
}


def best_times(calls: list[Callable[[], Any]]) -> list[float]:
    """They take turns, and each runs twice in its turn."""
    times = np.empty((ROUNDS, len(calls), 2))
    for turn, n, run in np.ndindex(times.shape):
        time.sleep(0 if run else SETTLE)
        start = time.perf_counter()
        calls[n]()
        times[turn, n, run] = time.perf_counter() - start
    return [*times.min(axis=(0, 2))]


def main() -> None:
    cases = ATTENTION | PRODUCTS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help="; ".join(cases))
    print("| Program | Whole, ms | Part, ms | Ratio | Target | Peer, ms |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name in parser.parse_args().names or cases:
        case, shape = cases[name], (3, HEADS, N, DEPTH) if name in ATTENTION else (2, N, N)
        data = [*np.random.default_rng(0).standard_normal(shape, "float32")]
        programs = [et.jit(f).program(*data) for f in case[:2]]
        calls = [partial(p, dict(zip(p.inputs, data, strict=False))) for p in programs]
        calls += [partial(case.peer, *data)] if case.peer else []
        wanted = case.part(*data)
        for call in calls[1:]:
            np.testing.assert_allclose(call(), wanted, atol=1e-4 * abs(wanted).max())
        whole, part, *peer = (seconds * 1e3 for seconds in best_times(calls))
        cells = f"{whole:.1f} | {part:.1f} | {part / whole:.2f} | {case.target:.2f}"
        print(f"| {name} | {cells} | {''.join(f'{ms:.1f}' for ms in peer)} |")


if __name__ == "__main__":
    main()
