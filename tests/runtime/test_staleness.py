"""Nothing that has changed between two compiles is served the code of the first."""

import os

import llvmlite
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import eggtile as et
from eggtile.runtime import cache
from eggtile.targets import target
from tests.process import work
from tests.process.work import is_cached

pytestmark = pytest.mark.usefixtures("cache_folder")


def overwrite(path, text):
    """In a way that its size and time do not show."""
    before = path.stat()
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def test_a_rule_file(tmp_path):
    rule = '(rewrite (Exp x) ({} x) :name "mine" :ruleset exact)'
    (path := tmp_path / "mine.egg").write_text(rule.format("Sin"))
    for name, value in [("Sin", 0), ("Cos", 1), ("Sin", 0)]:
        overwrite(path, rule.format(name))
        options = {"rules": path, "force": "mine", "trust_rules": True}
        assert et.optimize(np.exp(et.tensor("x", ())), **options)(x=0) == value


def test_a_rule_file_can_depend_on_no_other(tmp_path):
    (tmp_path / "other.egg").write_text(work.LOG_EXP)
    (path := tmp_path / "mine.egg").write_text(f'(include "{tmp_path}/other.egg")')
    with pytest.raises(et.Error, match="include"):
        et.optimize(-et.tensor("x", ()), rules=path)


@pytest.mark.parametrize(
    "constants",
    [
        (0.0, -0.0, 1.0, np.nextafter(1, 2)),
        (np.zeros(3), np.full(3, -0.0), np.arange(3.0), np.arange(3.0)[::-1]),
    ],
    ids=["scalars", "arrays"],
)
def test_a_constant(constants):
    for c in constants:
        got = et.jit(lambda x, c=c: x * c)(np.ones(3))
        assert got.tobytes() == (np.ones(3) * c).tobytes()


def test_one_element_of_a_large_constant():
    w, x = np.arange(100_000.0), et.tensor("x", (), "float64")
    kept = x + w
    first = et.optimize(kept)
    w[1] = -1
    assert_array_equal(et.optimize(x + w)(x=0), w)
    assert first(x=0)[1] == 1


def test_a_thread_count(monkeypatch):
    def schedule(**options):
        return et.optimize(np.exp(et.tensor("x", (1 << 22,))), **options).kernels[0].schedule

    assert "3 threads" in schedule(threads=3) and "5 threads" in schedule(threads=5)
    for count in (4, 6):
        monkeypatch.setenv("EGGTILE_NUM_THREADS", str(count))
        assert f"{count} threads" in schedule()


def test_a_machine_file(tmp_path):
    machine = 'extends = "x86-64-v3"\nvector_bytes = {}'
    (path := tmp_path / "mine.toml").write_text(machine.format(16))
    for size in (16, 32):
        overwrite(path, machine.format(size))
        program = et.optimize(np.exp(et.tensor("x", (4096,))), path)
        assert f"{size // 4} lanes" in program.kernels[0].schedule


def test_an_operation(tmp_path, monkeypatch):
    assert work.scaled(tmp_path) == 2
    monkeypatch.setattr(work, "FACTOR", 4.0)
    assert work.scaled(tmp_path) == 4


def test_the_cpu(monkeypatch):
    assert not is_cached()
    host = et.Target("host")
    lesser = host.replace(cpu="x86-64" if host.arch == "x86" else "generic")
    monkeypatch.setattr(target, "_host", lambda: lesser)
    assert not is_cached()


def test_the_installation(tmp_path, monkeypatch):
    (rule := tmp_path / "built_in.egg").write_text("a")
    prints = [cache._fingerprint(tmp_path)]
    (tmp_path / "module.pyc").write_text("")
    assert cache._fingerprint(tmp_path) == prints[0]
    overwrite(rule, "b")
    prints.append(cache._fingerprint(tmp_path))
    monkeypatch.setattr(llvmlite, "__version__", "1000.0")
    prints.append(cache._fingerprint(tmp_path))
    for fingerprint in prints:
        monkeypatch.setattr(cache, "_FINGERPRINT", fingerprint)
        assert not is_cached()
    assert is_cached()
