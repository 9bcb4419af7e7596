import copy
import errno
import json
import os
import pickle
import subprocess
import sys
import weakref
import zipfile

import numpy as np
import pytest
from ml_dtypes import bfloat16

import eggtile as et
from eggtile.saving import archive, description, loading, pickling
from eggtile.targets import device, host
from examples.own_product import RULES, row_product
from tests import ROOT
from tests.runtime.cuda.conftest import gpu  # noqa: F401
from tests.saved import FOLDER, W, X, layer

FOREIGN = "aarch64" if host.architecture() == "x86" else "x86-64-v3"
rng = np.random.default_rng(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "modèle 1.eggtile"


@pytest.fixture(scope="module")
def program():
    return et.optimize(layer(et.tensor("x", X.shape)))


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setattr(loading, "compile_traced", lambda *_: pytest.fail("it was compiled again"))


def works(program):
    np.testing.assert_allclose(program(x=X), layer(X), atol=1e-6)


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    members[member] = change(members[member])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name, data in members.items():
            new.writestr(name, data)


def setting(**values):
    return lambda data: json.dumps(json.loads(data) | values)


def test_a_fresh_process_needs_no_egglog_and_loses_nothing_if_killed(program, path):
    program.save(path)
    script = """if True:
        import os, sys, zipfile, eggtile as et
        from tests.saved import X

        program = et.load(sys.argv[1])
        print(program(x=X).sum(), "egglog" in sys.modules, flush=True)
        zipfile.ZipFile.writestr = lambda *arguments: os._exit(9)
        program.save(sys.argv[1])
    """
    command = [sys.executable, "-c", script, path]
    done = subprocess.run(command, cwd=ROOT, text=True, capture_output=True)
    assert (done.stdout, done.returncode) == (f"{program(x=X).sum()!s} False\n", 9)
    works(et.load(path))


def test_a_loaded_program_is_the_same(program, path, tmp_path, no_compiler):
    program.save(path)
    loaded = et.load(path, "host")
    works(loaded)
    for ask in (repr, et.Program.explain, et.Program.source, lambda p: (p.stats, p.target)):
        assert ask(loaded) == ask(program)
    assert loaded.explain("tile") == program.explain("tile")
    for name, each in (("a", program), ("b", loaded)):
        each.report(tmp_path / name)
    assert (tmp_path / "a").read_text() == (tmp_path / "b").read_text()
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()
    with zipfile.ZipFile(path) as file:
        assert file.read("constants/0.bin") == W.tobytes()


def test_constants_are_held_once_and_come_back_exactly(path):
    shapes = [(70, 96), (70, 90), (90, 70), (3, 70, 48), (64, 70)]
    even, ragged, turned, stack, sliced = (rng.standard_normal(s, "float32") for s in shapes)
    narrow, scale = ragged.astype(bfloat16), rng.standard_normal(70, "float32")
    x, y = et.tensor("x", (64, 70)), et.tensor("y", (64, 70), bfloat16)
    moved = et.optimize((x @ even, x @ ragged, x @ turned.T, x @ stack, y @ narrow, x * scale))
    values = (even, ragged, turned, stack, narrow, scale)
    held = moved._compilation.weights
    assert all(any(v is b for b in held._buffers.values()) for v, _ in held._sources.values())
    assert {c.tobytes() for c in held.constants()} <= {
        v.tobytes() for value in values for v in (value, value.swapaxes(0, -1), value.astype("f"))
    }

    folded = et.optimize((x + (x[:1] * 0 + sliced)[::-1], x @ ragged, x[:, :0] + even[:1, :0]))
    inputs = {"x": rng.standard_normal(x.shape, "float32"), "y": sliced.astype(bfloat16)}
    for each in (moved, folded):
        each.save(path)
        given = {name: inputs[name] for name in each.inputs}
        for got, want in zip(et.load(path)(given), each(given), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_code_of_another_abi_is_compiled_again(program, path, monkeypatch):
    program.save(path)
    rewrite(path, "code.json", setting(compiled=None))
    works(et.load(path))
    program.save(path)
    monkeypatch.setattr(archive, "ABI", archive.ABI + 1)
    assert loading.read(str(path), "").compiled is None
    works(et.load(path))


def test_code_for_another_machine(path):
    et.optimize(layer(et.tensor("x", X.shape)), FOREIGN).save(path)
    assert et.load(path, FOREIGN).target == et.Target(FOREIGN)
    assert pickle.loads(pickle.dumps(et.load(path, FOREIGN))).target == et.Target(FOREIGN)
    works(loaded := et.load(path))
    assert loaded.target == et.Target("host")


def test_a_choice_that_no_longer_fits_is_dropped():
    with pytest.warns(RuntimeWarning, match="without its .*force"):
        works(et.load(FOLDER / "1-layer.eggtile", "host", math="exact"))
    with pytest.raises(et.Error, match="forced"):
        et.load(FOLDER / "1-layer.eggtile", "host", math="exact", force="undo")
    with pytest.raises(et.Error, match="unknown option 'thread'"):
        et.load(FOLDER / "1-layer.eggtile", thread=1)


def test_a_tuned_program_keeps_its_code(path, no_compiler):
    tuned = et.optimize(layer(et.tensor("x", X.shape)), tune=0.05)
    tuned.save(path)
    assert (et.load(path).source(), et.load(path).stats) == (tuned.source(), tuned.stats)


def test_a_users_operation_keeps_its_code(path, tmp_path):
    w = W[:, :16]
    options = {"rules": RULES, "operations": row_product, "force": "row-product"}
    own = et.optimize(et.tensor("x", X.shape) @ w, **options)
    own.save(path)
    loaded = et.load(path)
    loaded.report(tmp_path / "report.html")
    loaded.save(path)
    with pytest.raises(et.Error, match=r"needs the code of RowProduct.*operations="):
        loaded.explain("row-product")
    with pytest.warns(RuntimeWarning, match=r"without its rules.*RowProduct.*operations="):
        np.testing.assert_allclose(et.load(path, threads=1)(x=X), X @ w)
    pickled = pickle.loads(pickle.dumps(own))
    assert not pickled._compilation.absent
    for each in (loaded, pickled, et.load(path, threads=1, operations=row_product)):
        assert "RowProduct" in each.explain()
        np.testing.assert_allclose(each(x=X), X @ w)


def test_a_gpu_program(gpu, path, no_compiler):  # noqa: F811
    et.optimize(layer(et.tensor("x", X.shape)), "cuda").save(path)
    loaded = et.load(path)
    assert loaded.target == et.Target("cuda")
    works(loaded)


def test_a_gpu_program_with_no_gpu(monkeypatch):
    def none():
        raise et.errors.DeviceError("no NVIDIA driver was found")

    monkeypatch.setattr(device, "current", none)
    with pytest.warns(RuntimeWarning, match="compiled for the CPU instead.*no NVIDIA driver"):
        works(et.load(FOLDER / "1-gpu.eggtile"))


def test_any_damage_is_refused_or_harmless(program, path, no_compiler):
    program.save(path)
    whole = path.read_bytes()
    for end in range(0, len(whole), 397):
        path.write_bytes(whole[:end])
        with pytest.raises(et.Error, match="is damaged"):
            et.load(path)
    refused = 0
    for at in [*range(0, len(whole), 401), *range(len(whole) - 200, len(whole), 3)]:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        try:
            works(et.load(path))
        except et.Error as error:
            refused += "is damaged" in str(error)
    assert refused > 30


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        ("program.json", setting(version=archive.VERSION + 1, graph=0), "Upgrade eggtile"),
        ("program.json", setting(format="other"), "not a program"),
        ("program.json", setting(options={}), "damaged"),
        ("program.json", lambda data: b"[]", "damaged"),
        ("constants/0.bin", lambda data: data[:-4], "has 476 bytes, not 480"),
    ],
)
def test_other_contents_are_refused(program, path, member, change, message):
    program.save(path)
    rewrite(path, member, change)
    with pytest.raises(et.Error, match=message):
        et.load(path)


def test_a_target_that_this_release_does_not_know(program, path):
    def later(data):
        description = json.loads(data)
        description["options"]["target"] = "x86-64-v3,no_such_fact=3"
        return json.dumps(description)

    program.save(path)
    rewrite(path, "program.json", later)
    works(et.load(path))


def test_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "arrays.npz", x=X)
    for file, kind, message in [
        (tmp_path / "arrays.npz", ValueError, "not a program"),
        (__file__, ValueError, "not a program"),
        (tmp_path / "none", FileNotFoundError, "cannot read"),
        (tmp_path, OSError, "cannot read"),
        (3, TypeError, "a path is needed"),
    ]:
        with pytest.raises(et.Error, match=message) as caught:
            et.load(file)
        assert isinstance(caught.value, kind)


def test_a_failed_write_loses_nothing(program, path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path.write_bytes(b"before")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(et.Error, match="No space"):
        program.save(path)
    assert path.read_bytes() == b"before" and [*path.parent.iterdir()] == [path]


def test_a_program_is_unpickled_once(program, no_compiler):
    data = pickle.dumps(program)
    first = weakref.ref(pickle.loads(data))
    assert pickle.loads(data) is pickle.loads(pickle.dumps(program))
    assert pickle.loads(data) is first()
    works(pickle.loads(data))
    assert copy.deepcopy({"p": program})["p"] is copy.copy(program) is program


def test_pickles_of_one_code_keep_their_own_weights(monkeypatch):
    x = et.tensor("x", (3,))
    data = [pickle.dumps(et.optimize(x + np.float32([n, 7, 8]))) for n in range(4)]
    monkeypatch.setattr(pickling, "_KEPT", 2)
    first = weakref.ref(pickle.loads(data[0]))
    assert [pickle.loads(d)(x=np.zeros(3, "float32"))[0] for d in data] == [*range(4)]
    assert first() is None


def test_a_pickle_for_the_host_is_for_the_receivers(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(description, "_target_to_data", lambda target: "host")
        data = pickle.dumps(et.optimize(layer(et.tensor("x", X.shape)), FOREIGN, threads=3))
    works(pickle.loads(data))
