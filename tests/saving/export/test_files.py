"""The files of an export: for other systems, and when something goes wrong."""

import errno
import re
import struct
from pathlib import Path

import numpy as np
import pytest

import eggtile as et
from tests.saving.export.callers import require, run

W = np.arange(96 * 64, dtype="float32").reshape(96, 64)
MACH_O, ARM64, X86_64 = 0xFEEDFACF, 0x0100000C, 0x01000007
ALLOWED = {"memcpy", "memset", "memmove", "bzero", "chkstk", "fltused"}
ALLOWED |= {"udivdi3", "umoddi3", "divdi3", "moddi3", "GLOBAL_OFFSET_TABLE_"}
ALLOWED |= {"aulldiv", "aullrem", "alldiv", "allrem"}


def layer(target="host", weights=W):
    return et.optimize(np.exp(et.tensor("x", (200, 96)) @ weights), target, threads=2)


def listing(folder):
    return {p: p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def mach_o_symbols(data):
    """Whether each external symbol is defined."""
    at = 32
    while (command := struct.unpack_from("<6I", data, at))[0] != 2:  # LC_SYMTAB
        at += command[1]
    table, count, strings = command[2:5]
    entries = (struct.unpack_from("<IB", data, table + 16 * n) for n in range(count))
    return {text_at(data, strings + name): kind != 1 for name, kind in entries if kind & 1}


def coff_symbols(data):
    at, count = struct.unpack_from("<2I", data, 8)
    strings, found = at + 18 * count, {}
    while at < strings:
        name, section, storage, more = struct.unpack_from("<8s4xh2xBB", data, at)
        long = not any(name[:4]) and text_at(data, strings + int.from_bytes(name[4:], "little"))
        if storage == 2:  # external
            found[long or name.rstrip(b"\0").decode()] = section != 0
        at += 18 * (1 + more)
    return found


def text_at(data, at):
    return data[at : data.index(0, at)].decode()


def check_symbols(symbols, prefix=""):
    # Windows pools vector and float constants under names that every object may define.
    defined = {s for s in symbols if symbols[s] and not re.match(r"__(real|[xyz]mm)@", s)}
    assert defined == {f"{prefix}model_run", f"{prefix}model_measure"}
    assert {s.lstrip("_") for s in symbols if not symbols[s]} <= ALLOWED


@pytest.mark.parametrize(("name", "cpu"), [("x86-64-v3", X86_64), ("aarch64-apple-m1", ARM64)])
def test_an_object_for_macos(tmp_path, name, cpu):
    layer(et.Target(name).replace(os="macos")).export(tmp_path)
    data = (tmp_path / "model.o").read_bytes()
    assert struct.unpack_from("<2I4xI", data) == (MACH_O, cpu, 1)
    check_symbols(mach_o_symbols(data), "_")


@pytest.mark.parametrize(
    ("name", "machine"), [("x86-64-v3", 0x8664), ("aarch64", 0xAA64), ("x86-32", 0x14C)]
)
def test_an_object_for_windows(tmp_path, name, machine):
    layer(et.Target(name).replace(os="windows")).export(tmp_path)
    data = (tmp_path / "model.obj").read_bytes()
    assert struct.unpack_from("<H", data) == (machine,)
    check_symbols(coff_symbols(data), "_" * (name == "x86-32"))


@pytest.mark.parametrize("name", ["x86-64-v3", "aarch64", "x86-32"])
def test_an_object_for_linux(tmp_path, name):
    require("readelf")
    layer(et.Target(name).replace(os="linux")).export(tmp_path)
    table = run("readelf", "-sW", "model.o", folder=tmp_path).decode()
    check_symbols({s: at != "UND" for at, s in re.findall(r"GLOBAL +\w+ +(\w+) (\S+)", table)})


@pytest.mark.parametrize(
    "name",
    ["", "a b", "../up", "1st", "_x", "x_", "a__b", "é", "x\n", "stdint", "NUL", "x" * 49, 3],
)
def test_a_bad_name_is_refused(tmp_path, name):
    with pytest.raises(et.Error, match="name"):
        layer().export(tmp_path / "new", name)
    assert not listing(tmp_path)


def test_an_export_replaces_only_its_own_files(tmp_path):
    folder = tmp_path / "new" / "déjà vu"
    layer().export(folder)
    (folder / "notes").write_text("mine")
    before = listing(folder)
    layer(weights=W + 1).export(str(folder))
    after = listing(folder)
    assert sorted(p.name for p in after) == ["model.h", "model.o", "model.weights", "notes"]
    assert [p.name for p in after if after[p] != before[p]] == ["model.weights"]


@pytest.mark.parametrize("obstacle", ["header", "folder", "file"])
def test_what_is_in_the_way_stays(tmp_path, obstacle):
    if obstacle == "folder":
        (tmp_path / "model.weights").mkdir()
    else:
        (tmp_path / "model.h").write_text("/* mine */")
    before = listing(tmp_path)
    with pytest.raises(et.Error, match=r"model\.(h|weights)") as caught:
        layer().export(tmp_path / "model.h" if obstacle == "file" else tmp_path)
    assert isinstance(caught.value, OSError)
    assert listing(tmp_path) == before


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("earlier", [False, True])
def test_a_failure_leaves_the_folder_as_it_was(tmp_path, monkeypatch, earlier, error):
    folder, replace = tmp_path / "a" / "b", Path.replace
    if earlier:
        layer("x86-64-v2", W * 2).export(folder)
    before, program = listing(tmp_path), layer()

    def fail_last(path, target):
        if path.name == target.name == "model.weights":
            raise error
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", fail_last)
    with pytest.raises((et.Error, KeyboardInterrupt)):
        program.export(folder)
    assert listing(tmp_path) == before


def test_a_loaded_program_exports_alike(tmp_path):
    layer().save(tmp_path / "saved")
    layer().export(tmp_path / "a")
    et.load(tmp_path / "saved").export(tmp_path / "b")
    first, second = ({p.name: data for p, data in listing(tmp_path / f).items()} for f in "ab")
    assert first == second


def test_a_tensor_too_large_for_32_bits_is_refused(tmp_path):
    with pytest.raises(et.Error, match="32"):
        et.optimize(et.tensor("x", (2**29,)).sum(), "x86-32").export(tmp_path)
