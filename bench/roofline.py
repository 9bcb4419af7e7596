"""The least time a workload could take, from this machine's measured copy and product rates.

The floor is an estimate: a program that only reads can outrun a copy, and fast algorithms such as
Winograd's do fewer multiplications than are counted.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

COPIED_BYTES = 2**28
"""Small copies repeat until they have moved this much, which hides the start of their threads."""


class Roofline:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.peaks: dict[str, float] = {}

    def floor(self, moved: int, flops: int, dtype: str) -> float:
        """Seconds to move the bytes or to do the products, whichever takes longer."""
        return max(moved / self.bandwidth(moved), flops / self.peak(dtype) if flops else 0.0)

    def bandwidth(self, footprint: int) -> float:
        """Bytes read plus bytes written a second, by a copy that touches `footprint` bytes.

        The footprint matters, since data that fits in a cache moves faster.
        """
        share = -(-footprint // (2 * self.threads))
        repeats = min(-(-COPIED_BYTES // footprint), 1000)
        pairs = [(np.ones(share, "uint8"), np.ones(share, "uint8")) for _ in range(self.threads)]

        def copy(pair: tuple[np.ndarray, np.ndarray]) -> None:
            for _ in range(repeats):
                np.copyto(*pair)

        with ThreadPoolExecutor(self.threads) as pool:
            seconds = _best_time(lambda: list(pool.map(copy, pairs)))
        return 2 * share * self.threads * repeats / seconds

    def peak(self, dtype: str, n: int = 1920) -> float:
        """FLOP/s of NumPy's BLAS on a large square product."""
        if dtype not in self.peaks:
            a, b, product = np.ones((3, n, n), dtype)
            self.peaks[dtype] = 2 * n**3 / _best_time(lambda: np.matmul(a, b, out=product))
        return self.peaks[dtype]


def _best_time(call: Callable[[], object], repeats: int = 7) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)
