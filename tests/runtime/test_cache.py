import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from eggtile.backends.executable import DeviceExecutable, Launch, Pointer, TensorMap
from eggtile.ir import build
from eggtile.ir.dims import named
from eggtile.ir.dtypes import BFLOAT16
from eggtile.ir.graph import Graph
from eggtile.runtime import cache, store
from eggtile.runtime.compiled import Spec, Variant
from tests.runtime import programs


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EGGTILE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def test_a_program_comes_back_whole():
    constant = build.input_("0", (2, 3), BFLOAT16)
    compiled = replace(
        programs.compiled_subtract(target=programs.HOST.replace(l1=1000, rates={"ghz": 1.5})),
        weights=Graph.of([constant], [build.transpose(constant, (1, 0))]),
        report={"kernels": [{"name": "é\n", "seconds": 0.1}]},
    )
    assert cache.get("k") is None
    cache.put("k", compiled)
    found = cache.get("k")
    assert str(found.weights) == str(compiled.weights)
    assert replace(found, weights=compiled.weights) == compiled


def test_named_dimensions_and_variants_come_back():
    n, plain = named("n"), programs.compiled_subtract()
    launch = Launch("k", (n + 7) // 8, 32, 0, (TensorMap(0, 0, n, 64, 8),), (Pointer(1, 4 * n),))
    on_gpu = replace(plain, executable=DeviceExecutable(b"\xff", "", 4 * n, (launch,)))
    compiled = replace(
        plain,
        inputs=(Spec("x", (n, 3), BFLOAT16),),
        executable=replace(plain.executable, arena_bytes=64 * n, sizes=(n, n * n)),
        variants=(Variant(((n, 8),), on_gpu),),
    )
    cache.put("k", compiled)
    assert cache.get("k") == compiled


def test_a_fresh_process_runs_a_hit_with_no_compiler():
    cache.put("subtract", programs.compiled_subtract((2,)))
    script = """
        import os, sys
        from eggtile.backends.llvm import machine
        from eggtile.runtime import cache

        if os.environ["WARM"]:
            del machine.compile_ir
        x = np.float32([3, 4])
        print(programs.program(cache.get("subtract"))(x=x * x, y=x))
        print("egglog" in sys.modules)
    """
    for warm in ("", "yes"):
        assert programs.run_python(script, WARM=warm) == "[ 6. 12.]\nFalse"


def test_keys_tell_their_parts_apart():
    parts = [(), ("",), ("ab",), ("a", "b"), ("b", "a"), ("\ud800",)]
    assert len({cache.key(*p) for p in parts}) == len(parts)


def test_the_fingerprint_follows_rule_files(tmp_path):
    rule = tmp_path / "rules.egg"
    rule.write_text("a")
    before = cache._fingerprint(tmp_path)
    (tmp_path / "module.pyc").write_text("")
    assert cache._fingerprint(tmp_path) == before
    os.utime(rule, (1, 1))
    assert cache._fingerprint(tmp_path) != before


def test_files_are_private(folder):
    cache._write("k", 1)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))]
    assert sorted(modes) == [0o600, 0o700, 0o700]


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.chmod(0o666),
        lambda path: (path.unlink(), os.mkfifo(path)),
        lambda path: store.write("k", b"another format"),
        lambda path: cache._write("k", {"another": "layout"}),
    ],
)
def test_a_damaged_entry_is_a_miss_and_can_be_replaced(folder, damage):
    cache.put("k", programs.compiled_subtract())
    damage(*files(folder))
    assert cache.get("k") is None
    cache.put("k", programs.compiled_subtract())
    assert cache.get("k") is not None


def test_the_entry_of_another_key_is_a_miss(folder):
    cache._write("a", 1)
    (first,) = files(folder)
    cache._write("b", 2)
    first.replace(*(files(folder) - {first}))
    assert cache._read("b") is None


def test_the_entry_of_another_user_is_a_miss(monkeypatch):
    cache._write("k", 1)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cache._read("k") is None


def test_a_folder_that_cannot_be_made_is_a_miss(folder):
    folder.write_text("a file")
    cache._write("k", 1)
    assert cache._read("k") is None


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failed_write_keeps_the_old_entry_and_leaves_nothing(folder, monkeypatch, code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    cache._write("k", 1)
    monkeypatch.setattr(Path, "replace", fail)
    cache._write("k", 2)
    assert cache._read("k") == 1 and len(files(folder)) == 1


def test_eviction_takes_the_longest_unused_and_only_our_own(folder, monkeypatch):
    monkeypatch.setattr(store, "_SHARDS", 1)
    monkeypatch.setattr(store, "LIMIT_BYTES", 100_000)
    for age, name in enumerate("abc"):
        store.write(name, bytes(30_000))
        os.utime(store._path(name), (age, age))
    stranger = store._path("a").with_name("notes.txt")
    stranger.write_bytes(bytes(200_000))
    store.read("a")
    store.write("d", bytes(30_000))
    store.write("e", bytes(200_000))
    assert [name for name in "abcde" if store.read(name)] == ["a", "c", "d"]
    assert stranger.exists()


def test_readers_never_see_half_a_write():
    values = [np.random.default_rng(seed).bytes(200_000) for seed in range(4)]

    def churn(value):
        for _ in range(20):
            store.write("k", value)
            assert store.read("k") in values

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(churn, values))
