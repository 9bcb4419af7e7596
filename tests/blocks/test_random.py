import pytest

from eggtile.options import Options
from eggtile.program import compile_traced
from tests.blocks.graphs import assert_agrees, case


@pytest.mark.sampled(10)
@pytest.mark.parametrize(
    ("seed", "shape"),
    [*((n, (3, 4)) for n in range(16)), *((n, (13, 22)) for n in range(100, 103))],
)
def test_random_control_agrees_with_the_interpreter(seed, shape):
    program, arrays = case(seed, shape)
    assert_agrees(compile_traced(program, Options(threads=2)), program, arrays)
