"""Whatever befalls the cache, a compile gives the right program."""

import errno
import multiprocessing
import os
import pwd
import resource
import signal
import stat
import time

import numpy as np
import pytest

from eggtile.runtime import cache, native, store
from tests.process.work import PATIENCE, compile_and_check, files, is_cached

pytestmark = pytest.mark.usefixtures("cache_folder")

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
FORK = multiprocessing.get_context("fork")


@pytest.fixture(autouse=True, scope="module")
def runtime():
    native.library()  # so that a program is the only entry


@pytest.fixture
def entry(cache_folder):
    assert not is_cached()
    assert is_cached()
    (path,) = files(cache_folder)
    return path


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def take_another_entry(path):
    store.write("other", path.read_bytes()[32:])
    store._path("other").replace(path)


def link_elsewhere(path):
    path.symlink_to(path.rename(path.parents[2] / "elsewhere"))


DAMAGE = {
    "a flipped bit": flip_a_bit,
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "a terabyte of zeros": lambda path: os.truncate(path, 1 << 40),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
    "a link": link_elsewhere,
    "another entry": take_another_entry,
    "writable by others": lambda path: path.chmod(0o666),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(entry, damage):
    DAMAGE[damage](entry)
    assert not is_cached()
    assert is_cached()


def test_an_entry_of_another_layout_is_a_miss():
    store.write("bytes", b"another format")
    cache._write("layout", {"another": "layout"})
    assert cache.get("bytes") is None and cache.get("layout") is None


def test_a_folder_where_a_file_should_be(entry):
    entry.unlink()
    entry.mkdir()
    assert not is_cached()
    assert list(entry.parent.iterdir()) == [entry]


def test_a_file_where_the_folder_should_be(cache_folder):
    cache_folder.write_text("mine")
    assert not is_cached()
    assert cache_folder.read_text() == "mine"


def test_a_full_disk_keeps_what_it_has(entry, cache_folder):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
    try:
        found = is_cached(), is_cached(1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert found == (True, False) and files(cache_folder) == {entry}


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS], ids=errno.errorcode.get)
def test_a_disk_that_refuses_every_change_still_serves(entry, cache_folder, monkeypatch, code):
    """Modes would not stop root, so the system's refusal is staged."""

    def refuse(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    def open_to_read(path, flags, *args, real=os.open, **kwargs):
        return (refuse if flags & os.O_CREAT else real)(path, flags, *args, **kwargs)

    with monkeypatch.context() as patch:
        for name in ("utime", "replace", "unlink"):
            patch.setattr(os, name, refuse)
        patch.setattr(os, "open", open_to_read)
        assert is_cached() and not is_cached(1)
    assert files(cache_folder) == {entry}


def test_a_user_with_no_home(tmp_path, monkeypatch):
    for name in ("EGGTILE_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert not is_cached()
    assert not list(tmp_path.iterdir())


def test_it_is_private_whatever_the_umask(cache_folder):
    usual = os.umask(0)
    store.write("k", b"")
    os.umask(usual)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (cache_folder, *cache_folder.rglob("*"))]
    assert sorted(modes) == [0o600, 0o700, 0o700]


@pytest.mark.parametrize("depth, mode", [(0, 0o770), (1, 0o707), (1, 0o1777)])
def test_a_folder_that_others_can_write_is_not_used(entry, depth, mode):
    before = entry.stat().st_ino
    entry.parents[depth].chmod(mode)
    with pytest.warns(RuntimeWarning, match="chmod go-w"):
        assert not is_cached()
    assert entry.stat().st_ino == before


def test_the_folder_of_another_user_is_not_used(entry, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.warns(RuntimeWarning, match="another user"):
        assert not is_cached()


def churn(seed):
    rng, hits = np.random.default_rng(seed), 0
    for n in rng.integers(0, 40, 300):
        value = bytes([n]) * (20_000 + n)
        found = store.read(str(n))
        assert found in (None, value)
        hits += found == value
        store.write(str(n), value)
    return hits


def test_processes_read_write_and_evict_at_once(cache_folder, monkeypatch):
    monkeypatch.setattr(store, "_SHARDS", 2)
    monkeypatch.setattr(store, "LIMIT_BYTES", 300_000)
    with FORK.Pool(4) as pool:
        assert all(pool.map_async(churn, range(4), 1).get(PATIENCE))
    assert 0 < sum(path.stat().st_size for path in files(cache_folder)) <= 300_000


def test_processes_compile_the_same_programs_at_once(cache_folder):
    with FORK.Pool(2) as pool:
        pool.map_async(compile_and_check, [0, 0, 1, 1], 1).get(PATIENCE)
    assert len(files(cache_folder)) == 2 and is_cached(0) and is_cached(1)


def test_a_killed_writer_spoils_nothing_and_is_swept_up(cache_folder, monkeypatch):
    def die_writing():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        store.write("k", bytes(100_000))

    store.write("k", b"old")
    (writer := FORK.Process(target=die_writing)).start()
    writer.join(PATIENCE)
    assert writer.exitcode == -signal.SIGXFSZ and store.read("k") == b"old"
    (part,) = files(cache_folder) - {store._path("k")}
    store.write("k", b"new")
    assert part.exists()  # for all that anyone knows, its writer is alive
    os.utime(part, (time.time() - 3600,) * 2)
    store.write("k", b"newer")
    assert files(cache_folder) == {store._path("k")} and store.read("k") == b"newer"
