"""The examples in the README and the docs run."""

import re
from pathlib import Path

import numpy as np
import pytest

import eggtile as et

ROOT = Path(__file__).parent.parent


def examples(language):
    """Each page's blocks, as one text."""
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    fence = re.compile(rf"```{language}\n(.*?)```", re.S)
    found = {page.name: fence.findall(page.read_text("utf-8")) for page in pages}
    return [pytest.param("\n".join(blocks), id=name) for name, blocks in found.items() if blocks]


@pytest.mark.parametrize("code", examples("python"))
def test_python(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    assert isinstance(names["program"], et.Program)


@pytest.mark.parametrize("text", examples("lisp"))
def test_rule_file(text, tmp_path):
    (path := tmp_path / "example.egg").write_text(text)
    e = np.exp(et.tensor("x", (999,)))
    expr = np.log(e), np.abs(np.maximum(e, -1)), np.abs(np.maximum(-1, e)), np.sqrt(e * e)
    program = et.optimize(expr, rules=[path], math="fast")
    for name in re.findall(r':name "(.*?)"', text):
        assert program.stats["rules"][name]["matches"]
