"""Machine files of a user's own, and the command that lists and prints targets."""

import re

import numpy as np
import pytest

import eggtile as et
from eggtile.targets.names import machine_names
from eggtile.tools.cli import main

MINE = """# Été
extends = "aarch64-neoverse-n1-linux"
features = ["+aes", "-lse"]
cores = 80

[rates]
\tghz = 3
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_extends_a_target(tmp_path, encoding, newline):
    (path := tmp_path / "altra, été.toml").write_text(MINE, encoding, newline=newline)
    base = et.Target("aarch64-neoverse-n1-linux")
    features = base.features - {"lse"} | {"aes"}
    wanted = base.replace(name="altra, été", features=features, cores=80, rates={"ghz": 3})
    assert et.Target(path) == et.Target(str(path)) == wanted
    path.unlink()
    assert et.Target(str(wanted)) == wanted


def test_a_program_is_compiled_for_a_file(tmp_path):
    (path := tmp_path / "mine.toml").write_text('extends = "host"\nl2 = 4096')
    program = et.optimize(et.tensor("x", (99,)) * 2, path)
    assert (program.target.name, program.target.l2) == ("mine", 4096)
    assert (program(x=np.ones(99, "float32")) == 2).all()
    assert et.Target(f"{path},cores=3").cores == 3


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "cannot read this machine file: No such file"),
        (b"", "gives every fact, or extends"),
        (b'arch = "x86"', "lacks the fact 'bits'"),
        (b'extends = "x86"\ncores = = 3', "not valid TOML.*line 2"),
        (b"a = " + b"[" * 5000, "not valid TOML"),
        ('extends = "x86"'.encode("utf-16"), "Save it as UTF-8"),
        (b'extends = "x87"', "unknown target 'x87'"),
        (b'extends = "mine.toml"', "names a built-in target"),
        (b"extends = 3", "names a built-in target"),
        (b'extends = "x86"\ncorse = 3', "unknown fact 'corse'.*cores"),
        (b'extends = "x86"\nl1 = "32K"', "l1 must be an integer"),
        (b'extends = "x86"\nfeatures = [["avx"]]', "unknown feature"),
        (b'extends = "x86"\narch = "arm"', "unknown cpu"),
        (b'extends = "x86"\n[rates]\nghz = true', "ghz must be positive"),
        (b'extends = "x86"\n[rates]\ncores = 3', "unknown rate 'cores'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_names_the_file(tmp_path, data, cause):
    path = tmp_path / "mine.toml"
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(et.Error, match=f"^{re.escape(str(path))}: [^/]*{cause}"):
        et.Target(path)


def test_the_command_lists_the_targets(capsys):
    assert main(["targets"]) == 0
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    assert set(machine_names()) < rows.keys()
    assert rows["host"].endswith("yes") and "no: it is for linux on 32-bit x86" in rows["x86-32"]


@pytest.mark.parametrize("name", ["host", "x86-32", "aarch64-apple-m1", "cuda-sm90"])
def test_the_command_prints_a_machine_file(name, tmp_path, capsys):
    assert main(["targets", name]) == 0
    (path := tmp_path / f"{name}.toml").write_text(capsys.readouterr().out)
    assert et.Target(path) == et.Target(name)
