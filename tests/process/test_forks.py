"""A fork while other threads call and compile. Parent and child both go on working."""

import gc
import multiprocessing
from functools import partial

import pytest

import eggtile as et
from tests.process import work
from tests.process.work import LOG_EXP, PATIENCE, Paused, X, check, compile_and_check, rows
from tests.runtime import programs

pytestmark = pytest.mark.usefixtures("cache_folder")

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def in_a_fork(*jobs):
    child = multiprocessing.get_context("fork").Process(target=lambda: [job() for job in jobs])
    child.start()
    child.join(PATIENCE)
    child.kill()
    assert child.exitcode == 0


def collector_is_on():
    assert gc.isenabled()


def test_at_every_stage_of_a_compile():
    named = et.jit(rows, dims={"x": ("n", None)}).program(X)
    jobs = {
        "_bound": partial(check, lambda x: named(x=x)),  # loading a variant
        "_evict": partial(check, et.jit(rows), X[1:]),  # writing to the cache
        "rows": partial(check, et.jit(rows), X[2:]),  # tracing
        "state": partial(check, et.jit(rows), X[3:]),  # in egglog
        "terms": partial(check, et.jit(rows), X[4:]),  # in a cached property
    }
    threads = [Paused(stage, job) for stage, job in jobs.items()]
    threads.append(Paused("emit_object", partial(programs.subtract, (1234,)), seconds=0.3))
    in_a_fork(collector_is_on, *jobs.values())
    for thread in reversed(threads):
        thread.finish()


def test_during_the_first_import_of_egglog():
    script = """
        import faulthandler, os, warnings
        from tests.process.work import Paused, compile_and_check
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads

        class Slow:
            def find_spec(self, name, path, target):
                if name == "egglog":
                    importing()

        def importing():
            pass

        sys.meta_path.insert(0, Slow())
        thread = Paused("importing", compile_and_check, seconds=0.2)
        if (child := os.fork()) == 0:
            faulthandler.dump_traceback_later(100, exit=True)
            compile_and_check(1)
            os._exit(0)
        thread.finish()
        print(os.waitpid(child, 0)[1])
    """
    assert programs.run_python(script) == "0"


def test_during_calls():
    script = """
        import os, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)

        meeting = programs.meeting(parties=3, threads=3)
        subtract = programs.subtract((100_000,), threads=3)
        x = np.ones(100_000, "float32")
        kept = subtract(x=x + x, y=x)

        def call_forever():
            while True:
                subtract(x=x, y=x)

        threading.Thread(target=call_forever, daemon=True).start()
        for _ in range(4):
            if (child := os.fork()) == 0:
                kept[:] = 9
                met = meeting(x=np.zeros(1, "int64"))[0].min() == 3  # so it has workers of its own
                os._exit(0 if met and programs.identity("int8")(x=5) == 5 else 1)
            print(os.waitpid(child, 0)[1], kept.max())
    """
    assert programs.run_python(script).splitlines() == ["0 1.0"] * 4


def test_a_fork_compiles_with_its_own_rules_and_state(tmp_path, monkeypatch):
    (rules := tmp_path / "mine.egg").write_text(LOG_EXP)
    compile_and_check(rules=rules)  # the parent's idle child is not the fork's to use
    monkeypatch.setattr(work, "FACTOR", 3.0)

    def job():
        program = et.jit(rows, rules=rules, tune=0.05).program(X)
        check(lambda x: program(x=x))
        assert "is not used" in program.explain("log-exp")
        assert work.scaled(tmp_path) == 3

    in_a_fork(job)
    compile_and_check(1, rules=rules)
