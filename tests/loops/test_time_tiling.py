import numpy as np

import eggtile as et
from eggtile.frontends import trace_function
from eggtile.ir.interpret import evaluate
from tests.loops.nests import rewritten

rng = np.random.default_rng(0)
CRAMPED = et.Target("host").replace(l1=2048, l2=65536, l3=131072)


def ripples(now):
    before, probe = now.copy(), []
    for step in range(17):
        after = np.zeros_like(now)
        after[1:-1, 1:-1] = now[2:, 1:-1] + now[1:-1, :-2] - before[1:-1, 1:-1] + step
        before, now = now, after
        probe.append(now[20, 30])
    return now, np.array(probe)


def outcome(fn, shape, **options):
    graph = trace_function(fn, [np.empty(shape)]).traced.graph
    return rewritten(graph, target="x86-64-v3", **options).outcomes[0]


def test_a_few_steps_share_one_pass():
    fn, start = (
        et.jit(ripples, target=CRAMPED, threads=2, force="tile-in-time"),
        rng.random((250, 270)),
    )
    for got, want in zip(fn(start), ripples(start), strict=True):
        np.testing.assert_array_equal(got, want)
    text = fn.program(start).explain()
    assert "tiled in time" in text and "staged for each" in text


def test_only_arrays_that_outgrow_the_cache_are_tiled():
    def normalised(u):
        for _ in range(400):
            u = (u + np.roll(u, 1, 0)) / u.max()
        return u

    def averaged(u):
        for _ in range(400):
            u[1:-1] = (u[2:] + u[:-2]) / 2

    program = et.jit(averaged, target="x86-64-v4", threads=2).program(np.empty((3000, 3000)))
    assert "tiled in time" in program.explain() and "prefetch" in program.source("tiles")
    assert outcome(ripples, (100, 100)).fate == "kept"
    assert outcome(normalised, (3000, 3000)).fate == "kept"


def test_steps_with_no_halo_are_tiled_sooner():
    def logistic(u):
        for _ in range(400):
            u = 3.7 * u * (1 - u)
        return u

    assert outcome(logistic, (600, 600)).fate == "tiled in time"
    assert outcome(logistic, (60, 60)).fate == "kept"


def test_a_count_from_the_data_leaves_any_remainder():
    def spread(u, steps):
        for step in range(steps[0]):
            u[1:] = u[1:] + u[:-1] * step
        return u

    u = rng.integers(0, 3, (130, 140))
    graph = trace_function(spread, [u, np.array([0])]).traced.graph
    found = rewritten(graph, target=CRAMPED, force="tile-in-time")
    assert found.used == ["tile-in-time"]
    for steps in (-1, 0, 1, 9, 16):
        got = evaluate(found.graph.outputs, {"u": u, "steps": np.array([steps])})[0]
        np.testing.assert_array_equal(got, spread(u.copy(), [steps]))
