"""Many threads calling and compiling at once."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import eggtile as et
from fuzz.state.twins import counting
from tests.process.work import LOG_EXP, PATIENCE, Paused, X, check, compile_and_check, rows
from tests.runtime import programs

pytestmark = pytest.mark.usefixtures("cache_folder")


@pytest.fixture(autouse=True)
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(usual)


def at_once(*jobs):
    start = threading.Barrier(len(jobs), timeout=PATIENCE)
    with ThreadPoolExecutor(len(jobs)) as threads:
        return list(threads.map(lambda job: (start.wait(), job())[1], jobs))


def test_calls_of_one_program():
    program = et.jit(lambda x: x - x.max(0) + x.min(1)[:, None], threads=3, math="exact")

    def calls(seed):
        x = np.random.default_rng(seed).random((300, 400), "float32")
        want = x - x.max(0) + x.min(1)[:, None]
        for _ in range(30):
            assert_array_equal(program(x), want)

    at_once(*(partial(calls, seed) for seed in range(6)))


def test_one_signature_is_traced_once():
    jitted = et.jit(rows)
    with counting(native=True) as counts:
        at_once(*(partial(check, jitted, X[n % 3 :]) for n in range(9)))
    assert counts == {"traces": 3, "compiles": 3}


def test_compiles_of_every_kind(tmp_path):
    (rules := tmp_path / "mine.egg").write_text(LOG_EXP)
    et.jit(rows).program(X).save(saved := tmp_path / "rows.eggtile")
    at_once(
        *(partial(compile_and_check, n) for n in (1, 1, 2, 3)),
        *(partial(compile_and_check, n, rules=rules) for n in (1, 2)),
        *[lambda: check(lambda x: et.load(saved)(x=x))] * 2,
        partial(compile_and_check, tune=0.05),
    )
    assert gc.isenabled()


def test_variants_are_loaded_as_threads_meet_new_sizes():
    w = np.arange(12, dtype="float32").reshape(4, 3)
    program = et.optimize(et.tensor("x", ("n", 4)) @ w)
    x = (np.arange(1_200_000, dtype="float32") % 7).reshape(-1, 4)
    want = x @ w

    def calls(seed):
        for n in np.random.default_rng(seed).permutation([*range(300), 5000, 50_000, 300_000]):
            assert_array_equal(program(x=x[seed : seed + n]), want[seed : seed + n])

    at_once(*(partial(calls, seed) for seed in range(5)))


def test_a_compile_does_not_hold_up_calls():
    jitted = et.jit(rows)
    check(jitted)
    compiling = Paused("rewrite", partial(check, jitted, X[1:]))
    check(jitted)
    check(jitted, np.array(X))
    assert compiling.is_alive() and not compiling.done
    compiling.finish()


def test_the_first_import_and_compile_of_a_process():
    script = """
        from concurrent.futures import ThreadPoolExecutor

        def first(n):
            import eggtile as et
            dims = {"x": ("n",)} if n == 0 else None
            return int(et.jit(lambda x: x.sum() + n, dims=dims)(np.ones(3)))

        print(*ThreadPoolExecutor(4).map(first, range(4)))
    """
    assert programs.run_python(script, prelude="import numpy as np\n") == "3 4 5 6"
