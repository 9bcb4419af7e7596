"""Values whose sizes nothing bounds take turns in the memory that is reserved for them."""

import numpy as np

import eggtile as et


def test_a_chain_needs_the_memory_of_a_few_links():
    def chain(x, counts):
        kept = y = np.repeat(x, counts)
        for n in range(6):
            y = np.cumsum(np.pad(y, (n % 3, 0)) % 7)[::-1]
        return y.sum() + (y[: len(kept)] * kept).sum()

    jitted, x = et.jit(chain, disable=["fusion"]), np.arange(5)
    for most in 0, 3, 20_000:
        counts = np.full(5, most)
        assert jitted(x, counts) == chain(x, counts)
    assert "= reserve(3)" in jitted.program(x, counts).source("tiles")
