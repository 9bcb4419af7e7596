import os
from dataclasses import replace

import pytest

import eggtile as et
from eggtile.backends.executable import DeviceExecutable, DeviceLaunch, Pointer, TensorMap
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


def test_a_program_comes_back_whole():
    constant = build.input_("0", (2, 3), BFLOAT16)
    compiled = replace(
        programs.compiled_subtract(target=programs.HOST.replace(l1=1000, rates={"ghz": 1.5})),
        weights=Graph.of([constant], [build.transpose(constant, (1, 0))]),
        report=et.optimize(et.tensor("é\n", (9, 99)).sum(1))._compiled.report,
    )
    assert cache.get("k") is None
    cache.put("k", compiled)
    found = cache.get("k")
    assert str(found.weights) == str(compiled.weights)
    assert replace(found, weights=compiled.weights) == compiled


def test_named_dimensions_and_variants_come_back():
    n, plain = named("n"), programs.compiled_subtract()
    launch = DeviceLaunch(
        "k", (n + 7) // 8, 32, 0, (TensorMap(0, 0, n, 64, 8),), (Pointer(1, 4 * n),)
    )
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
