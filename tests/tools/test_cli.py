"""The `eggtile` command, as its page describes it."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from eggtile.tools.cli import main
from tests import ROOT

MODEL = """\
import numpy as np
import eggtile as et

def layer(x, w, b):
    return np.maximum(x @ w + b, 0)

@et.jit(math="fast", disable="contract")
def step(p, g, rate, times=1):
    p -= rate * g * times
    return {"file": (g * g).sum(), "top": g.argmax()}

def undone(x):
    return np.log(np.exp(x))

def broken(x):
    raise RuntimeError("two\\nlines")

def listing(x):
    return x.tolist()

size = 3
"""
FILES = {
    "model.py": "\ufeff" + MODEL.replace("\n", "\r\n"),
    "mine.egg": ';; log(exp(x)) = x\n(rewrite (Log (Exp x)) x :name "log-exp" :ruleset fast)',
    "false.egg": '(rewrite (Log (Exp x)) (Negative x) :name "false" :ruleset exact)',
    "syntax.py": "\ndef f(:\n",
    "raises.py": "import sys\nsys.exit(0)\n",
    "text.npy": "1 2 3",
    "cut.npy": "",
}


@pytest.fixture
def eggtile(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder of the user's files: its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name, text in FILES.items():
        Path(name).write_bytes(text.encode())
    np.save("x.npy", np.asfortranarray(np.arange(12, dtype=">f4").reshape(4, 3)))
    np.save("objects.npy", np.array([{}]))
    np.save("words.npy", np.array(["a"]))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-5])

    def run(line):
        try:
            status = main(shlex.split(line))
        except SystemExit as end:
            status = end.code
        return status, *capsys.readouterr()

    return run


def test_run_saves_what_numpy_gives(eggtile):
    status, out, _ = eggtile("run model.py:layer x.npy --threads 1 w=3x5 b=-1e-3 --out y.npy")
    assert status == 0 and re.search(r"result +float32\[4, 5\], (equal|agrees)", out)
    assert re.search(r"eggtile +[\d.]+ [num]?s, the median of \d+", out)
    w = np.random.default_rng(1).standard_normal((3, 5), "float32")
    np.testing.assert_allclose(np.load("y.npy"), (np.load("x.npy") @ w - 1e-3).clip(0), atol=1e-5)


def test_a_jitted_function_that_writes_to_its_argument(eggtile):
    assert eggtile("run model.py:step x.npy x.npy -5e-1 times=2 --out r.npz")[0] == 0
    saved = np.load("r.npz")
    assert list(saved) == ["file", "top", "arg0"] and saved["top"] == 11
    np.testing.assert_array_equal(saved["arg0"], 2 * np.load("x.npy"))


def test_flags_go_on_top_of_a_jitted_functions_options(eggtile):
    ask = "explain model.py:step 9:float32 9:float32 0.5 --rule contract --rule plus-zero"
    out = eggtile(ask)[1]
    assert "it is disabled" in out and "does not admit" not in out
    assert 'math="exact" does not admit' in eggtile(f"{ask} --math exact")[1]


def test_a_result_that_differs_fails_and_is_not_saved(eggtile):
    Path("y.npy").write_text("precious")
    status, out, _ = eggtile("run model.py:undone 9x9 --rules false.egg --trust-rules --out y.npy")
    assert status == 1 and "DIFFERS" in out and Path("y.npy").read_text() == "precious"


def test_explain_prints_and_writes_what_is_asked(eggtile):
    ask = "explain model.py:undone 99999x99999:float16 --rules mine.egg --math fast"
    assert "log-exp" in eggtile(f"{ask} --html r.html --egraph g.json")[1]
    assert "As written" in Path("r.html").read_text() and json.loads(Path("g.json").read_text())
    assert json.loads(eggtile(f"{ask} --stats")[1])["rules"]["log-exp"]["uses"] == 1
    assert "define void @eggtile_run" in eggtile(f"{ask} --source")[1]
    assert "def kernel1(" in eggtile(f"{ask} --tiles")[1]


def test_own_operations(eggtile):
    example = ROOT / "examples" / "own_product"
    flags = f"--operations {shlex.quote(f'{example}.py')}"
    rules = shlex.quote(f"{example}.egg")
    name = eggtile(f"rules {rules} {flags}")[1].split()[0]
    ask = f"explain model.py:layer 64x64 64x64 64:float32 --rules {rules} {flags} --force {name}"
    assert "your kernel" in eggtile(f"{ask} --html r.html")[1]
    assert "Code of kernel1" in Path("r.html").read_text()
    assert "is used once" in eggtile(f"{ask} --rule {name}")[1]


def test_rules_are_listed_and_filtered(eggtile):
    assert eggtile("rules mine.egg")[1] == "log-exp  fast     mine.egg:2\n    log(exp(x)) = x\n"
    entries = re.findall(r"^(\S+) +(\w+)", eggtile("rules --class algebra --match MATMUL")[1], re.M)
    assert ("chain-left", "reorder") in entries and "times-one" not in dict(entries)
    assert {kind for _, kind in entries} == {"exact", "reorder", "fast"}
    passes = re.findall(r"^(\S+) +pass +built in\n    \w", eggtile("rules")[1], re.M)
    assert passes == ["hoist", "share-trips", "skew-rows"]
    assert eggtile("rules --class pass --match threads")[1].count("built in") == 1


@pytest.mark.parametrize(
    "line, cause",
    [
        ("", "required: COMMAND"),
        ("run model.py:layer --thread 1", "unrecognized arguments: --thread"),
        ("run model.py 3x3", "as file.py:function"),
        ("run none.py:f 3x3", "cannot read none.py"),
        ("run model.py:layr 3x3", "no function layr; try layer"),
        ("run model.py:size 3x3", "is no function"),
        ("run syntax.py:f 3x3", "syntax.py:2: SyntaxError"),
        ("run raises.py:f 3x3", "raises.py:2: SystemExit"),
        ("run model.py:broken 3x3", "model.py:16: RuntimeError: two lines"),
        ("run model.py:listing 3x3", "model.py:19: "),
        ("run model.py:layer 3x3", "missing a required argument: 'w'"),
        ("run model.py:layer 3x3 4x4 1.0", "model.py:5: shapes"),
        ("run model.py:layer x=3x3 4x4", "follows an argument that has a name"),
        ("run model.py:undone x=3x3 x=3x3", "given twice"),
        ("run model.py:undone 3x", "cannot read the argument '3x'"),
        ("run model.py:undone 3x3:float", "no dtype"),
        ("run model.py:undone 9999999x9999999", "cannot make an array"),
        ("explain model.py:undone 9999999999x9999999999", "too large"),
        ("run model.py:undone none.npy", "cannot read none.npy"),
        ("run model.py:undone objects.npy", "pickled objects"),
        ("explain model.py:undone objects.npy", "pickled objects"),
        ("run model.py:undone text.npy", "not in the format"),
        ("run model.py:undone cut.npy", "cannot read cut.npy"),
        ("run model.py:undone words.npy", "words.npy holds <U1"),
        ("run model.py:undone 3x3 --out y.txt", ".npy or a .npz"),
        ("run model.py:step 3x3 3x3 1.0 --out x.npy", "save them as a .npz"),
        ("explain model.py:undone 3x3 --target z80", "z80"),
        ("explain model.py:undone 3x3 --force chain-left", "chain-left"),
        ("explain model.py:undone 3x3 --operations model.py", "defines no eggtile.Operation"),
        ("explain model.py:undone 3x3 --html no/r.html", "eggtile: cannot write no/r.html"),
        ("explain model.py:undone 3x3 --html x.npy --egraph g.txt", ".json or .egg"),
        ("rules none.egg", "cannot read the rule file none.egg"),
    ],
)
def test_a_mistake_is_one_line(eggtile, line, cause):
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    status, out, errors = eggtile(line)
    assert (status, out, errors.count("\n")) == (2, "", 1)
    assert cause in re.sub(r"test_cli.py:\d+: ", "", errors)
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_the_module_runs_and_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "eggtile", "rules"]
    done = subprocess.run(command, cwd=ROOT, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_the_page_has_every_flag(eggtile):
    assert eggtile("--version")[1].startswith("eggtile ")
    helps = "".join(eggtile(f"{command} --help")[1] for command in ("run", "explain", "rules"))
    page = (ROOT / "docs/reference/cli.md").read_text("utf-8")
    assert set(re.findall(r"--[a-z]+", helps)) <= set(re.findall(r"--[a-z]+", page))
