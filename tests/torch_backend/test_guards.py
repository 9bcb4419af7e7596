"""Rewrites that hold only for some values, under PyTorch."""

import pytest

from tests.rules.test_accuracy import (
    OUT_OF_RANGE,
    assert_accurate,
    chain,
    is_guarded,
    seeded,  # noqa: F401
    thin,
)
from tests.torch_backend.oracle import compiled, programs, torch


def test_a_chain_falls_back():
    fn = compiled(chain)
    for scales in [(), *OUT_OF_RANGE]:
        arrays = thin(*scales)
        assert_accurate(fn(*map(torch.from_numpy, arrays)).numpy(), chain, arrays)
    (program,) = programs()
    assert is_guarded(program)


@pytest.mark.parametrize(("gain", "folded"), [(0.0, True), (1e30, False)])
def test_a_batch_norm_is_folded_if_its_gains_allow(gain, folded):
    net = torch.nn.Sequential(
        torch.nn.Conv2d(8, 16, 3, bias=False), torch.nn.BatchNorm2d(16)
    ).eval()
    x = torch.randn(2, 8, 20, 20)
    with torch.no_grad():
        net[1].weight[3] = gain
        got, want = compiled(net, freeze=True)(x), net(x)
    size = want.abs().amax((0, 2, 3), keepdim=True)
    assert ((got - want).abs() <= 1e-5 * size).all()
    (program,) = programs()
    assert ("scale-right-operand" in program.explain().split("\n\n")[0]) == folded
    assert not is_guarded(program)
