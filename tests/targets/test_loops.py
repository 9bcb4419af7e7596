"""Each instruction set has a block of registers of its own, which keeps its multipliers busy."""

import re

import pytest

from bench import mca
from eggtile import Target


@pytest.mark.parametrize(
    ("name", "block", "instruction"),
    [
        ("x86-64-v2", "6 x 8", r"mulps\t%xmm"),
        ("x86-64-v3", "6 x 16", r"vfmadd231ps\t%ymm"),
        ("x86-64-v4", "8 x 48", r"vfmadd231ps\t%zmm"),
        ("aarch64-neoverse-n1", "8 x 8", r"fmla\t.*\.s\[3\]"),
    ],
)
def test_the_block_of_a_product(name, block, instruction):
    found, loop = mca.inner_loop(Target(f"{name}-linux"))
    assert found == block and re.search(instruction, loop)
    assert name == "x86-64-v2" or not re.search(r"\b(rsp|sp)\b", loop), "registers spill"


@pytest.mark.skipif(not mca.simulator(), reason="llvm-mca 19 or later must be installed")
@pytest.mark.parametrize("name", mca.CPUS)
def test_the_inner_loop_is_near_the_peak(name):
    assert mca.GOAL <= mca.estimate(name, mca.simulator()).share <= 1
