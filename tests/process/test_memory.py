"""Memory that the system refuses is an error like any other, and all works once there is some."""

import json

import pytest

from tests.runtime import programs

pytestmark = pytest.mark.usefixtures("cache_folder")


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """From a process of its own, since a failure here may well end it."""
    script = "from tests.process import starved; starved.main()"
    cache_folder = str(tmp_path_factory.mktemp("cache"))
    return json.loads(programs.run_python(script, EGGTILE_CACHE_DIR=cache_folder))


@pytest.mark.parametrize("need", ["result", "scratch", "copy", "named", "many small results"])
def test_in_a_call(outcomes, need):
    assert outcomes[need] == ["refused", True]


@pytest.mark.parametrize("need", ["compile", "constant", "LLVM"])
def test_in_a_compile(outcomes, need):
    assert outcomes[need] == ["refused", True]


def test_with_too_little_for_egglog_a_child_saturates(outcomes):
    assert outcomes["egglog"] == [True, True]


def test_a_call_that_is_refused_threads_runs_on_fewer(outcomes):
    assert outcomes["threads"] == ["fewer", "all"]
