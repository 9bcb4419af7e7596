"""The examples that open the modules are true."""

import doctest
import importlib

import pytest

MODULES = [
    "algebra", "engine", "expansion", "reader", "rulebook", "index_terms", "descriptions",
    "sorts", "syntax", "terms",
]  # fmt: skip


@pytest.mark.parametrize("name", MODULES)
def test_the_example(name):
    module = importlib.import_module(f"eggtile.saturate.{name}")
    failed, attempted = doctest.testmod(module, optionflags=doctest.ELLIPSIS)
    assert attempted and not failed
