import pytest

from fuzz.state.twins import counting


@pytest.fixture
def counts():
    """Of the traces and the compiles that `jit` makes."""
    with counting(native=True) as counts:
        yield counts
