import warnings

import pytest


@pytest.fixture(autouse=True)
def fresh():
    """No programs from earlier tests, and a failure for anything that is left to PyTorch."""
    torch = pytest.importorskip("torch")
    from eggtile.torch_backend import assembly, subgraphs

    torch.compiler.reset()
    torch.manual_seed(0)
    subgraphs.PROGRAMS.clear()
    assembly._TOLD.clear()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "eggtile")
        yield
