"""A machine file's own dot instructions."""

import json
import pickle

import numpy as np
import pytest

import eggtile as et
from eggtile.backends.llvm.trial import fault
from eggtile.targets.target import obstacle
from eggtile.tools.cli import main

ENTRY = {
    "name": "mine",
    "meaning": "c[j] = a[j, k] * b[j, k]",
    "operands": ["int16", "int16"],
    "accumulator": "int32",
    "group": 2,
    "vector_bytes": 16,
    "rate": 2,
    "features": ["sse2"],
    "intrinsic": "llvm.x86.sse2.pmadd.wd",
}
on_x86 = pytest.mark.skipif(bool(obstacle(et.Target("x86-64-v2"))), reason="it runs x86 code")


@pytest.fixture
def machine(tmp_path):
    def write(**changes):
        lines = [f"{k} = {json.dumps(v)}" for k, v in (ENTRY | changes).items() if v is not None]
        (tmp_path / "m.toml").write_text("\n".join(['extends = "x86-64-v2"', "[[dots]]", *lines]))
        return str(tmp_path / "m.toml")

    return write


def product(dtype="int16"):
    return np.matmul(et.tensor("a", (8, 32), dtype), et.tensor("b", (32, 8), dtype), dtype="int32")


@on_x86
def test_an_added_instruction_is_used_checked_and_saved(machine, tmp_path, capsys):
    program = et.optimize(product(), machine())
    assert "by mine" in str(program.explain())
    program.save(tmp_path / "p.eggtile")
    a = np.full((8, 32), -(2**15), "int16")
    a[:, 0] = 3
    found = et.load(tmp_path / "p.eggtile")(a=a, b=a.T)
    np.testing.assert_array_equal(found, np.matmul(a, a.T, dtype="int32"))
    assert main(["check", machine()]) == 0
    assert "the dot instruction mine of m: passed" in capsys.readouterr().out


def test_the_target_reads_back(machine, tmp_path, capsys):
    target = et.Target(machine())
    assert et.Target(str(target)) == pickle.loads(pickle.dumps(target)) == target
    main(["targets", machine()])
    (tmp_path / "m.toml").write_text(capsys.readouterr().out)
    assert et.Target(tmp_path / "m.toml") == target


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": 'a"b'}, "needs a name"),
        ({"rate": None}, "mine: rate must be a positive number, it has none"),
        ({"meaning": "a * b"}, "meaning must be 'c"),
        ({"operands": ["int8", "int16"]}, "operands must be two dtypes of one size"),
        ({"accumulator": "int64"}, "accumulator must be 'int32' or 'float32'"),
        ({"group": 4}, "group must be 2, not 4"),
        ({"features": ["neon"]}, "mine: unknown feature 'neon'"),
        ({"intrinsic": "pmaddwd"}, 'starts with "llvm."'),
        ({"speed": 1}, "unknown key 'speed'"),
    ],
)
def test_a_bad_entry_is_named(machine, changes, message):
    with pytest.raises(ValueError, match=f"m.toml: .*{message}"):
        et.Target(machine(**changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"intrinsic": "llvm.x86.sse2.pmaddd"}, "LLVM (has no intrinsic|cannot use) llvm.x86"),
        (
            {"meaning": "c[j] += a[j, k] * b[j, k]", "intrinsic": "llvm.x86.avx512.vpdpwssd.128"},
            "LLVM cannot use .* the features that it needs",
        ),
    ],
)
def test_a_wrong_intrinsic_is_an_error(machine, changes, message):
    with pytest.raises(et.Error, match=f"the dot instruction mine of m: .*{message}"):
        et.optimize(product("uint8"), machine(**changes))


@on_x86
def test_an_instruction_is_held_to_its_signature_and_its_meaning(machine):
    def found(**changes):
        target = et.Target(machine(**changes))
        return fault(*target.dots, target)

    assert "has another signature" in found(intrinsic="llvm.x86.sse2.pavg.w")
    assert "does not compute c[j] = " in found(operands=["uint16", "uint16"])
