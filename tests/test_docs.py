"""The examples in the README, the docs and `examples/` run.

A page's blocks run in order, in one folder. One whose fence names a file, as in `c main.c`, is
written there. An `output` block is what the Python before it prints, with `...` for what is left
out. Fragments of C are compiled by `tests/saving/export`.
"""

import doctest
import functools
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import eggtile as et
from eggtile.tools.cli import main
from tests import ROOT
from tests.frontends.onnx.models import floats, model

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^```(\w*) ?(\S*)\n(.*?)^```", re.S | re.M)
ONLY_SHOWN = ("", "text", "c")


def blocks(page):
    return FENCE.findall(page.read_text("utf-8"))


def pages(wanted):
    chosen = (page for page in PAGES if any(wanted(language) for language, _, _ in blocks(page)))
    return [pytest.param(page, id=page.name) for page in chosen]


def bring_files():
    """What the pages take for granted that their reader has."""
    text = """g (int64[batch_size, sequence_length] input_ids,
        int64[batch_size, sequence_length] attention_mask) => (float[?, ?, 4] y)
        { kept = Mul(input_ids, attention_mask) y = Gather(table, kept) }"""
    onnx.save(model(text, table=floats(9, 4)), "bert.onnx")
    np.save("ids.npy", np.arange(6).reshape(2, 3))
    np.save("mask.npy", np.ones((2, 3), "int64"))
    et.optimize(et.tensor("x", (3,)) + 1).save("model.eggtile")


@functools.cache
def usage(module):
    return subprocess.check_output([sys.executable, "-m", module, "--help"], cwd=ROOT, text=True)


def check_project_command(words):
    """These take minutes, and have tests of their own. They must exist, with those flags."""
    if words[0] == "make":
        subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
    elif words[0] == "pip":
        assert words == ["pip", "install", "."]  # .ci/run installs the wheel
    else:
        text = usage(words[2])
        assert all(word in text for word in words if word.startswith("--"))


def run(line, capsys):
    """A command's status and what it printed."""
    words = shlex.split(line, comments=True)
    if re.match(r"make|pip|python -m (bench|fuzz)", line):
        check_project_command(words)
        return 0, ""
    capsys.readouterr()
    if words[0] == "eggtile":
        return main(words[1:]), "".join(capsys.readouterr())
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(line, shell=True, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("page", pages(lambda language: language not in ONLY_SHOWN))
def test_page(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    bring_files()
    names = {}
    for language, file, text in blocks(page):
        if file:
            Path(file).write_text(text)
        elif language == "python":
            capsys.readouterr()
            exec(text, names)
        elif language == "output":
            printed = capsys.readouterr().out
            assert doctest.OutputChecker().check_output(text, printed, doctest.ELLIPSIS), printed
        elif language == "sh":
            for line in text.splitlines():
                status, output = run(line, capsys)
                assert status == 0, f"{line}\n{output}"
        elif language == "console":
            line, shown = text.removeprefix("$ ").split("\n", 1)
            assert run(line, capsys)[1] == shown
        else:
            assert language in (*ONLY_SHOWN, "lisp"), f"nothing runs a block of {language}"


@pytest.mark.parametrize("page", pages(lambda language: language == "lisp"))
def test_rules_match(page, tmp_path):
    text = "\n".join(text for language, _, text in blocks(page) if language == "lisp")
    (path := tmp_path / "example.egg").write_text(text)
    e = np.exp(et.tensor("x", (999,)))
    expr = np.log(e), np.abs(np.maximum(e, -1)), np.abs(np.maximum(-1, e)), np.sqrt(e * e)
    below = e - e.max()
    expr += np.exp2(below).sum(), (-np.exp(below)).sum()
    expr += ((e + 1).sum(),)
    if "carried-value" in text:
        expr += (et.loop(999, lambda i, least: np.fmin(least, e[i]), np.float32(1)),)
    program = et.optimize(expr, rules=[path], math="fast", trust_rules=True)
    for name in re.findall(r':name "(.*?)"', text):
        assert program.stats["rules"][name]["matches"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`.*?`", "", FENCE.sub("", page.read_text("utf-8")))
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_heat_solver():
    example = runpy.run_path(str(ROOT / "examples" / "heat.py"))
    solve, args = example["solve"], (np.eye(40), example["Plate"](0.025, 0.1), 20)
    np.testing.assert_allclose(et.jit(solve)(*args), solve(*args), rtol=1e-12, atol=1e-15)
