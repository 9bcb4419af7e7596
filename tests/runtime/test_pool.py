import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.runtime import programs


@pytest.mark.parametrize(
    "count, grain, threads",
    [(0, 1, 2), (1, 4, 2), (3, 2, 2), (2, 0, 2), (5, 1, 8), (1000, 7, 3), (100_003, 100, 7)],
)
def test_ranges_cover_every_index_once(count, grain, threads):
    program, visits = programs.survey(count, grain, threads), np.zeros(count, "int64")
    for call in range(1, 51):
        workers, lengths = program(x=visits)
        assert (visits == call).all()
        assert ((workers >= 0) & (workers < threads)).all()
        assert (lengths >= min(grain, count)).all()


def test_all_workers_run_at_once_and_wake_from_sleep():
    program = programs.meeting(parties=7, threads=7)
    for _ in range(3):
        seen, _ = program(x=np.zeros(1, "int64"))
        assert seen.tolist() == [7] * 7
        time.sleep(0.02)


def test_a_wide_pool_gives_a_narrow_job_only_its_threads():
    wide, narrow = programs.survey(32, 1, 8, sleep_us=50), programs.survey(32, 1, 2, sleep_us=50)
    for _ in range(5):
        wide(x=np.zeros(32, "int64"))
        assert narrow(x=np.zeros(32, "int64"))[0].max() < 2


def test_the_environment_limits_the_pool(monkeypatch):
    monkeypatch.setenv("EGGTILE_NUM_THREADS", "2")
    assert programs.survey(32, 1, 8, sleep_us=50)(x=np.zeros(32, "int64"))[0].max() < 2
    monkeypatch.undo()
    assert programs.meeting(parties=3, threads=3)(x=np.zeros(1, "int64"))[0].min() == 3


def test_a_call_that_finds_the_pool_busy_runs_alone():
    holder, arrivals = programs.meeting(parties=3, threads=2), np.zeros(1, "int64")
    other = programs.survey(100, 1, 4)
    with ThreadPoolExecutor(1) as threads:
        held = threads.submit(holder, x=arrivals)
        while arrivals[0] < 2 and not held.done():
            time.sleep(0.001)
        workers, lengths = other(x=np.zeros(100, "int64"))
        arrivals[0] = 3
    assert set(workers) == {0} and set(lengths) == {100}
