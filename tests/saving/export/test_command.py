"""`eggtile compile`, and saved programs in place of functions."""

import re
from pathlib import Path

import numpy as np
import pytest

import eggtile as et
from tests.tools.test_cli import eggtile  # noqa: F401


@pytest.fixture
def command(eggtile):  # noqa: F811
    def succeed(line):
        status, out, err = eggtile(line)
        assert (status, err) == (0, "")
        return out

    succeed.failing = eggtile
    return succeed


def test_a_folder_is_an_export(command):
    out = command("compile model.py:layer x.npy 3x5:float16 b=0.5 --out a/b --name layer")
    assert "a/b/layer.h" in out
    assert sorted(p.suffix for p in Path("a/b").iterdir()) == [".h", ".o", ".weights"]
    rows = re.findall(r'"(\w)" +(\w+\[.*\])', Path("a/b/layer.h").read_text())
    assert rows[:3] == [("x", "float32[4, 3]"), ("w", "float16[3, 5]"), ("b", "float64[]")]


def test_a_saved_program_with_names_runs_at_any_size(command):
    command("compile model.py:undone x=rows,3 --out undone.eggtile")
    x = np.ones((7, 3), "float32")
    np.testing.assert_allclose(et.load("undone.eggtile")(x=x), x, rtol=1e-6)
    assert "result   float32[4, 3]" in command("run undone.eggtile x.npy --out y.npy")
    np.testing.assert_allclose(np.load("y.npy"), np.load("x.npy"), rtol=1e-6)
    assert "rows" in command("explain undone.eggtile")
    command("compile undone.eggtile --out c")
    assert "int64_t dim_rows," in Path("c/model.h").read_text()


def test_a_saved_program_keeps_its_target_unless_told_another(command):
    command("compile model.py:step 8,4 8x4 0.5 --target aarch64 --out step.eggtile")
    assert "for aarch64" in command("compile step.eggtile --out arm")
    assert "for x86-32" in command("compile step.eggtile --out x86 --target x86-32")
    assert [Path(f, "model.o").read_bytes()[18] for f in ("arm", "x86")] == [183, 3]  # e_machine
    assert "rate=the number 0.5" in command("run step.eggtile 8x4 8x4 rate=0.5")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("compile model.py:undone 3x3", "--out"),
        ("compile model.py:undone 3x3 --out c --name a-b", "'a-b' cannot name an export"),
        ("compile model.py:undone 3x3 --out c.eggtile --name a", "--name is for an export"),
        ("compile model.py:undone 3x3 --out model.o", "a folder or a .eggtile file"),
        ("compile model.py:undone 3x3 --out x.npy/c", "cannot export to x.npy/c"),
        ("compile model.py:undone n,,3 --out c", "is not a dimension"),
        ("compile model.py:undone 3,-1 --out c", "cannot read the shape 3,-1"),
        ("compile model.py:undone n,3:half --out c", "no dtype that is known"),
        ("compile model.py:broken n:int8 --out c", "model.py:16: RuntimeError"),
        ("compile absent.eggtile --out c", "absent.eggtile"),
        ("explain absent.eggtile 3x3", "leave out 3x3"),
        ("run model.py:undone n,3", "numbers in place of the names"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(command, line, words):
    before = set(Path().iterdir())
    status, out, err = command.failing(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert words in err
    assert set(Path().iterdir()) == before
