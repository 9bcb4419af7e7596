"""Cases for `fuzz.state.twins.compare`, as text."""

import textwrap

import pytest


def cases(text):
    """Blocks of a module, then `>>> ` steps. The first line is a comment that names the case."""
    found = []
    for block in textwrap.dedent(text).strip().split("\n\n"):
        name, *lines = block.splitlines()
        steps = [s for line in lines if line.startswith(">>> ") for s in line[4:].split("; ")]
        source = "\n".join(line for line in lines if not line.startswith(">>> "))
        found.append(pytest.param(source, steps, id=name.strip("# ")))
    return found
