"""The examples in the README and the docs run."""

import re
from pathlib import Path

import numpy as np
import pytest

import eggtile as et

ROOT = Path(__file__).parent.parent


def examples(language):
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    fence = re.compile(rf"```{language}\n(.*?)```", re.S)
    return [
        pytest.param(code, id=page.name)
        for page in pages
        for code in fence.findall(page.read_text("utf-8"))
    ]


@pytest.mark.parametrize("code", examples("python"))
def test_python(code):
    names = {}
    exec(code, names)
    assert isinstance(names["program"], et.Program)


@pytest.mark.parametrize("text", examples("lisp"))
def test_rule_file(text, tmp_path):
    (path := tmp_path / "example.egg").write_text(text)
    program = et.optimize(np.log(np.exp(et.tensor("x", (999,)))), rules=[path], math="fast")
    name = re.search(r':name "(.*?)"', text)[1]
    assert any(name in phase["matches"] for phase in program.stats["phases"])
